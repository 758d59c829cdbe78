package config

import (
	"regexp"
	"strings"

	"github.com/dormouse/dormouse/delivery"
	speech "github.com/dormouse/dormouse/store"
)

// review reads none, person, or a whole policy.
func (n node) review() (p delivery.Policy, err error) {
	if _, whole := n.value.(map[string]any); !whole {
		switch word, _ := n.text(); strings.ToLower(word) {
		case "none":
		case "person":
			p.Person = true
		default:
			err = n.errorf("it is not a policy: use none, person, or the keys rules, model, person and expire")
		}
		return p, err
	}
	err = n.fields(map[string]reader{
		"rules": func(rules node) error {
			return rules.items(func(n node) error {
				rule, err := n.rule()
				p.Rules = append(p.Rules, rule)
				return err
			})
		},
		"model":  into(&p.Model, node.modelReview),
		"person": into(&p.Person, node.boolean),
		"expire": into(&p.Expire, node.duration),
	})
	return p, err
}

func (n node) rule() (delivery.Rule, error) {
	rule := delivery.Rule{Status: speech.SpeechRejected}
	tests := 0
	test := func(read reader) reader {
		return func(n node) error { tests++; return read(n) }
	}
	err := n.fields(map[string]reader{
		"reject": test(into(&rule.Match, node.pattern)),
		"hold": test(func(n node) error {
			rule.Status = speech.SpeechHeld
			return into(&rule.Match, node.pattern)(n)
		}),
		"max_length": test(into(&rule.MaxLength, node.count)),
		"reason":     into(&rule.Reason, node.text),
	})
	if err == nil && tests != 1 {
		err = n.errorf("a rule has one of reject, hold and max_length: write each as an item of its own, such as - hold: refund")
	}
	return rule, err
}

func (n node) pattern() (*regexp.Regexp, error) {
	// In double quotes, YAML makes a backspace of \b.
	text, isText := n.value.(string)
	if !isText || text == "" || strings.Contains(text, "\b") {
		return nil, n.errorf(`it takes a regular expression: write it in single quotes, such as '(?i)\brefund'`)
	}
	pattern, err := regexp.Compile(text)
	if err != nil {
		return nil, n.errorf("%w: write it in RE2's syntax, which has no look-around or back-reference", err)
	}
	return pattern, nil
}

var modelName = regexp.MustCompile(`^\S+/\S+$`)

// modelReview reads {model, instructions}, or the instructions alone.
func (n node) modelReview() (*delivery.ModelReview, error) {
	var m delivery.ModelReview
	var err error
	if _, whole := n.value.(map[string]any); whole {
		err = n.fields(map[string]reader{"model": into(&m.Model, node.model), "instructions": into(&m.Instructions, node.text)})
	} else {
		m.Instructions, err = n.text()
	}
	if err == nil && (strings.TrimSpace(m.Instructions) == "" || modelName.MatchString(m.Instructions)) {
		err = n.errorf("the reviewer has no instructions: write {model: PROVIDER/NAME, instructions: what to hold or reject}")
	}
	return &m, err
}
