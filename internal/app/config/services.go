package config

import (
	"slices"
	"strings"

	"github.com/dormouse/dormouse/internal/toolbox/httpclient"
	"github.com/dormouse/dormouse/tools/service"
)

// Service is an entry under `http` in the config file. Its Headers may hold ${NAME}.
type Service struct {
	service.Service
	approval approval
}

// Variables names, in order, the variables that the entry reads.
func (s Service) Variables() []string { return variables(s.Headers) }

// Expand fills in the variables. One that is unset is empty.
func (s Service) Expand() service.Service {
	s.Headers = Interpolated(s.Headers).Expand()
	return s.Service
}

func (s *Settings) readServices(services node) error {
	s.HTTP = map[string]Service{}
	return services.each(func(name string, n node) (err error) {
		if name == "" || strings.ContainsAny(name, "/,") {
			return n.errorf("tools are listed as NAME/FUNCTION, so a service needs a name with no slash or comma: rename it")
		}
		s.HTTP[name], err = readService(n)
		return err
	})
}

func readService(n node) (Service, error) {
	var s Service
	var alias string
	address := httpURL("https://api.example.com/v1")
	err := n.fields(map[string]reader{
		"base_url":    into(&s.BaseURL, address),
		"url":         into(&alias, address),
		"methods":     into(&s.Methods, node.filter),
		"headers":     into((*Interpolated)(&s.Headers), node.interpolated),
		"description": into(&s.Description, node.text),
		"timeout":     into(&s.Timeout, node.duration),
		"approval":    into(&s.approval, node.approval),
	})
	switch {
	case err != nil:
		return s, err
	case (s.BaseURL == "") == (alias == ""):
		return s, n.errorf("it needs one address: give a base_url, and no url beside it")
	case strings.Contains(s.BaseURL+alias, "${"):
		return s, n.errorf("only its headers may hold a variable: write the base_url out")
	}
	s.BaseURL += alias
	if err := httpclient.Validate(s.Service); err != nil {
		return s, n.errorf("%w", err)
	}
	for i, method := range s.approval.some {
		if !slices.Contains(httpclient.Methods(s.Service), strings.ToUpper(method)) {
			return s, n.errorf("approval names %q, which is not among its methods: list it there too, or take it out", method)
		}
		s.approval.some[i] = strings.ToLower(method) // A method's function has its name in lower case.
	}
	return s, nil
}
