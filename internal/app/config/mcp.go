package config

import (
	"os"
	"path/filepath"
	"strings"
	"time"
)

// MCPServer is an entry under `mcp` in the config file. It has a Command or a URL.
type MCPServer struct {
	Command string
	Args    []string
	Env     Interpolated
	Dir     string

	URL     string
	Headers Interpolated

	Timeout time.Duration

	approval approval
}

// Variables names, in order, the variables that the entry reads.
func (m MCPServer) Variables() []string { return variables(m.Env, m.Headers) }

func (s *Settings) readMCP(servers node) error {
	s.MCP = map[string]MCPServer{}
	return servers.each(func(name string, n node) (err error) {
		if name == "" || strings.ContainsAny(name, "/,") {
			return n.errorf("tools are listed as SERVER/TOOL,SERVER, so a server needs a name with no slash or comma: rename it")
		}
		s.MCP[name], err = readMCPServer(n)
		return err
	})
}

func readMCPServer(n node) (MCPServer, error) {
	var m MCPServer
	var command []string
	err := n.fields(map[string]reader{
		"command":  into(&command, node.command),
		"args":     into(&m.Args, node.texts),
		"env":      into(&m.Env, node.interpolated),
		"dir":      into(&m.Dir, node.path),
		"url":      into(&m.URL, httpURL("http://localhost:8000/mcp")),
		"headers":  into(&m.Headers, node.interpolated),
		"timeout":  into(&m.Timeout, node.duration),
		"approval": into(&m.approval, node.approval),
	})
	switch {
	case err != nil:
	case command == nil && m.URL == "":
		err = n.errorf("it names no server: add a command or a url")
	case m.URL != "" && (command != nil || m.Args != nil || m.Env != nil || m.Dir != ""):
		err = n.errorf("command, args, env and dir are for a server with no url: remove them, or the url")
	case command != nil && m.Headers != nil:
		err = n.errorf("headers are for a server with a url: give a command its keys in env")
	case command != nil:
		m.Command, m.Args = command[0], append(command[1:], m.Args...)
		if m.Dir == "" { // So that a relative path among the arguments starts there too.
			m.Dir = filepath.Dir(n.file)
		}
	}
	return m, err
}

// command reads a program and its arguments: a list, or words. No shell reads them.
func (n node) command() ([]string, error) {
	words, err := n.texts()
	if err != nil {
		return nil, err
	}
	if line, isLine := n.value.(string); isLine && !n.namesFile(line) {
		if strings.ContainsAny(line, `"'\|&;$`) {
			return nil, n.errorf("no shell reads it: write it as a list, such as [python, my server.py]")
		}
		words = strings.Fields(line)
	}
	if len(words) == 0 || words[0] == "" {
		return nil, n.errorf("it is empty: name a program")
	}
	if strings.Contains(words[0], "/") {
		words[0], err = n.locate(words[0])
	}
	return words, err
}

// namesFile tells a path with a space in it from a program and its arguments.
func (n node) namesFile(text string) bool {
	path, err := n.locate(text)
	if err == nil {
		_, err = os.Stat(path)
	}
	return err == nil && text != ""
}
