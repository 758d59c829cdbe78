package toolbox

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/dormouse/dormouse/internal/text/plainjson"
	"github.com/dormouse/dormouse/internal/toolbox/httpclient"
	"github.com/dormouse/dormouse/tools"
	"github.com/dormouse/dormouse/tools/service"
)

const (
	aboutService = `is an HTTP service. A path is relative to its base URL. A call returns {"status", "ok", "headers", "json"}, ` +
		`and "text" if the body is not JSON; a 4xx or 5xx does not raise.`

	readSchema = `{"type":"object","required":["path"],"additionalProperties":false,"properties":{
		"path":{"type":"string"},"params":{"type":"object"}}}`
	writeSchema = `{"type":"object","required":["path"],"additionalProperties":false,"properties":{
		"path":{"type":"string"},"json":{},"params":{"type":"object"},"text":{"type":"string"}}}`
)

func serviceGroup(own string, s service.Service) (*group, error) {
	client, err := httpclient.New(s)
	if err != nil {
		return nil, err
	}
	g := &group{name: name{own: own}, kind: kindService, about: aboutService}
	if description := oneLine(s.Description, maxServiceText); description != "" {
		g.about += "\n# " + description
	}
	for _, verb := range httpclient.Methods(s) {
		m := method{client, verb}
		f := &function{
			name: name{own: strings.ToLower(verb)}, schema: []byte(writeSchema),
			needs: httpclient.Needs(s), checkContext: client.CheckContext, check: m.check, run: m.run,
		}
		if httpclient.Repeatable(verb) {
			f.schema, f.repeatable, f.readOnly = []byte(readSchema), true, true
		}
		g.functions = append(g.functions, f)
	}
	return g, nil
}

// A method is a function of an HTTP service.
type method struct {
	client *httpclient.Client
	verb   string
}

func (m method) check(arguments json.RawMessage) error {
	request, err := m.request(arguments)
	if err != nil {
		return err
	}
	return m.client.Check(request)
}

func (m method) run(ctx context.Context, _ any, arguments json.RawMessage) (result, error) {
	request, err := m.request(arguments)
	if err != nil {
		return result{}, err
	}
	request.Context = tools.ContextOf(ctx)
	response, err := m.client.Do(ctx, request)
	if errors.Is(err, httpclient.ErrUnknown) {
		err = unknownError{err}
	}
	if err != nil {
		return result{}, err
	}
	value, err := plainjson.Marshal(response) // Escapes would take a page of HTML over the limit.
	return result{value: value, httpStatus: response.Status}, err
}

func (m method) request(arguments json.RawMessage) (httpclient.Request, error) {
	var in struct {
		Path   string          `json:"path"`
		Params map[string]any  `json:"params"`
		JSON   json.RawMessage `json:"json"`
		Text   *string         `json:"text"`
	}
	decoder := json.NewDecoder(bytes.NewReader(arguments))
	decoder.UseNumber()
	if err := decoder.Decode(&in); err != nil {
		return httpclient.Request{}, err
	}
	params, err := query(in.Params)
	return httpclient.Request{Method: m.verb, Path: in.Path, Params: params, JSON: in.JSON, Text: in.Text}, err
}

// query reads params as Python's HTTP clients do: a list repeats its name, and None is left out.
func query(params map[string]any) (url.Values, error) {
	values := url.Values{}
	for key, value := range params {
		items, isList := value.([]any)
		if !isList {
			items = []any{value}
		}
		for _, item := range items {
			switch item.(type) {
			case nil:
			case string, bool, json.Number:
				values.Add(key, fmt.Sprint(item))
			default:
				return nil, fmt.Errorf("params[%.100q] cannot go in a URL: give a string, a number, a bool or a list of those", key)
			}
		}
	}
	return values, nil
}
