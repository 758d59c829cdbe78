package main

import (
	"cmp"
	"fmt"
	"net"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/internal/server/monitor"
)

const metricsFlag = "metrics-listen"

func (a *cli) healthCommand() *cobra.Command {
	var (
		given string
		live  bool
	)
	cmd := &cobra.Command{
		Use:   "health --metrics-listen ADDRESS",
		Short: "Ask a running serve or worker whether it is ready",
		Long:  "Ask a running serve or worker whether it is ready. The exit status is 0 if it is, and 1 if it is not or does not answer.",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if given == "" {
				return usagef("there is nobody to ask: give the --%s that serve or worker has, such as 9090", metricsFlag)
			}
			address, err := a.monitorAddress(given)
			if err != nil {
				return err
			}
			path := monitor.ReadyPath
			if live {
				path = monitor.HealthPath
			}
			switch answer, good, err := monitor.Ask(cmd.Context(), address, path); {
			case err != nil:
				return fmt.Errorf("no answer: %w: check that serve or worker runs with this --%s", err, metricsFlag)
			case !good:
				return fmt.Errorf("not ready: %s", answer)
			default:
				return a.report(render.Clean(answer), map[string]string{"status": answer})
			}
		},
	}
	cmd.Flags().StringVar(&given, metricsFlag, "", "the HOST:PORT or PORT that serve or worker was given")
	cmd.Flags().BoolVar(&live, "live", false, "ask only whether the process lives")
	return cmd
}

// monitorAddress takes a bare port for one of loopback.
func (a *cli) monitorAddress(given string) (string, error) {
	host, port, err := net.SplitHostPort(given)
	if err != nil {
		port = given
	}
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return "", usagef("%s: got %q, want a port or HOST:PORT, such as 9090 or 0.0.0.0:9090", cmp.Or(a.settings.Source(metricsFlag), "--"+metricsFlag), given)
	}
	return net.JoinHostPort(cmp.Or(host, "127.0.0.1"), port), nil
}
