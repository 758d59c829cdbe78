package engine

import (
	"context"
	"net/http"
	"strings"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"github.com/labstack/echo/v4"
	uiapi "github.com/temporalio/ui-server/v2/server/api"
	"go.temporal.io/api/sdk/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/converter"
	"google.golang.org/protobuf/proto"
)

// linkToConsole adds a link to the console to a workflow's summary, as the Web UI reads it. Nothing is stored,
// so the link is there whoever started the workflow and whenever, and it follows the console to another port.
func linkToConsole(cfg Config) uiapi.Middleware {
	return func(c echo.Context) runtime.ServeMuxOption {
		ours := strings.HasPrefix(c.Request().URL.Path, "/api/v1/namespaces/"+cfg.Namespace+"/")
		return runtime.WithForwardResponseOption(func(_ context.Context, _ http.ResponseWriter, answer proto.Message) error {
			described, ok := answer.(*workflowservice.DescribeWorkflowExecutionResponse)
			if !ok || !ours || cfg.ConsolePage == nil {
				return nil
			}
			return addLink(described, cfg.ConsolePage)
		})
	}
}

// addLink leaves alone a summary that the workflow's starter gave it.
func addLink(described *workflowservice.DescribeWorkflowExecutionResponse, pageOf func(workflowType, id string) string) (err error) {
	info, config := described.GetWorkflowExecutionInfo(), described.GetExecutionConfig()
	page := pageOf(info.GetType().GetName(), info.GetExecution().GetWorkflowId())
	if page == "" || config == nil {
		return nil
	}
	if config.UserMetadata == nil {
		config.UserMetadata = new(sdk.UserMetadata)
	}
	free := &config.UserMetadata.Summary
	if *free != nil {
		free = &config.UserMetadata.Details
	}
	if *free == nil {
		*free, err = converter.GetDefaultDataConverter().ToPayload("[Open in the dormouse console](" + page + ")")
	}
	return err
}
