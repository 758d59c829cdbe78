package config

import (
	"regexp"
	"strings"
)

// Prompts says where prompt ids are looked up.
type Prompts struct {
	Folder string
	MLflow string // a registry's URL
}

func (s *Settings) readPrompts(n node) error {
	return n.fields(map[string]reader{
		"folder": into(&s.Prompts.Folder, node.path),
		"mlflow": into(&s.Prompts.MLflow, httpURL("http://localhost:5000")),
	})
}

var moduleName = regexp.MustCompile(`^[\pL_][\pL\pN_]*(\.[\pL_][\pL\pN_]*)*$`)

func (n node) modules() ([]string, error) {
	names, err := n.texts()
	for _, name := range names {
		if !moduleName.MatchString(name) || strings.HasSuffix(name, ".py") {
			return nil, n.errorf("%q is not a Python module's name: write it as for import, such as myapp.results", name)
		}
	}
	return names, err
}

func (s *Settings) readScheduler(n node) error {
	return n.fields(map[string]reader{
		"max_running": into(&s.Scheduler.MaxRunning, node.count),
		"per_strategy": func(limits node) error {
			s.Scheduler.PerStrategy = map[string]int{}
			return limits.each(func(strategy string, n node) (err error) {
				s.Scheduler.PerStrategy[strategy], err = n.count()
				return err
			})
		},
	})
}
