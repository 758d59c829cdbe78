package main

import (
	"cmp"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

func versionCommand(c *cli) *cobra.Command {
	return &cobra.Command{
		Use:         "version",
		Short:       "Print the versions of dormouse, Temporal and Go",
		Example:     "  dormouse version",
		Annotations: about{json: "`version`, `temporal`, `go`"}.annotations(),
		Args:        cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			server := moduleVersion("go.temporal.io/server")
			return c.report(
				"dormouse "+version()+" (Temporal server "+server+", "+runtime.Version()+")",
				map[string]string{"version": version(), "temporal": server, "go": runtime.Version()},
			)
		},
	}
}

func version() string { return moduleVersion("github.com/dormouse/dormouse") }

// moduleVersion reads what the go command stamped into the binary.
func moduleVersion(path string) string {
	const unknown = "(devel)"
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, module := range append(info.Deps, &info.Main) {
			if module.Path == path {
				return cmp.Or(module.Version, unknown)
			}
		}
	}
	return unknown
}
