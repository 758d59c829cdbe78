package engine

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/labstack/echo/v4"
	"github.com/labstack/echo/v4/middleware"
	uiapi "github.com/temporalio/ui-server/v2/server/api"
	uiconfig "github.com/temporalio/ui-server/v2/server/config"
	"github.com/temporalio/ui-server/v2/server/csrf"
	"github.com/temporalio/ui-server/v2/server/route"
	"github.com/temporalio/ui-server/v2/ui"

	"github.com/dormouse/dormouse/internal/engine/loopback"
)

// webUI serves Temporal's Web UI. It mounts ui-server's routes itself, because that project's own
// server takes neither a listener nor a middleware, and calls os.Exit when its port is taken.
type webUI struct {
	server    *http.Server
	lastVisit atomic.Int64 // Unix nanoseconds
}

func newWebUI(cfg Config) (*webUI, error) {
	settings, err := uiconfig.NewConfigProviderWithRefresh(&uiconfig.Config{
		TemporalGRPCAddress: cfg.Address(),
		DefaultNamespace:    cfg.Namespace,
		EnableUI:            true,
		DisableNewsFetch:    true,
	})
	if err != nil {
		return nil, err
	}
	assets, err := ui.Assets()
	if err == nil {
		assets, err = fs.Sub(assets, "local")
	}
	if err != nil {
		return nil, err
	}

	const secureCookie = false // There is no TLS on loopback.
	routes := echo.New()
	w := &webUI{server: &http.Server{Handler: loopback.RefusePages(routes), ReadHeaderTimeout: 10 * time.Second}}
	routes.Pre(w.noteVisit)
	routes.Use(
		middleware.Recover(),
		middleware.Secure(),
		csrf.EnsureTokenCookie(secureCookie),
		middleware.CSRFWithConfig(csrf.MiddlewareConfig(settings, secureCookie)),
	)
	route.SetHealthRoute(routes)
	route.SetRenderRoute(routes, "")
	return w, errors.Join(route.SetAPIRoutes(routes, settings, []uiapi.Middleware{linkToConsole(cfg)}), route.SetUIRoutes(routes, "", assets))
}

func (w *webUI) noteVisit(next echo.HandlerFunc) echo.HandlerFunc {
	return func(c echo.Context) error {
		w.lastVisit.Store(time.Now().UnixNano())
		return next(c)
	}
}

func (w *webUI) serve(listener net.Listener) error {
	if err := w.server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serve the Web UI: %w", err)
	}
	return nil
}

func (w *webUI) close() error { return w.server.Close() }
