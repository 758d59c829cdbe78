package worker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/operatorservice/v1"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"

	"github.com/dormouse/dormouse/internal/temporal/wire"
)

const (
	// indexTimeout bounds what the search attributes can add to a worker's start.
	indexTimeout = 12 * time.Second
	// cacheRefresh outlasts the two seconds for which each of Temporal's services caches a namespace.
	cacheRefresh = 2500 * time.Millisecond
)

// indexed reports whether workflows can upsert dormouse's search attributes: one that Temporal does not
// know fails the workflow's task for ever. It registers those that are missing, or says how to.
func indexed(ctx context.Context, c client.Client, logger *slog.Logger) bool {
	ctx, cancel := context.WithTimeout(ctx, indexTimeout)
	defer cancel()
	namespace, err := tryAttributes(ctx, c)
	if errors.As(err, new(*serviceerror.InvalidArgument)) {
		err = addAttributes(ctx, c, namespace)
	}
	if err != nil {
		command := fmt.Sprintf("temporal operator search-attribute create --namespace %s --name %s --type Keyword --name %s --type Keyword",
			namespace, wire.AttributeStatus, wire.AttributeAgent)
		logger.Warn("Temporal cannot filter sessions by status or agent: run the command, and restart this worker", "error", err, "command", command)
	}
	return err == nil
}

// tryAttributes uses the attributes in a query, which needs no operator's rights and sees the server's
// cache as a workflow would. It also learns the client's namespace, which the SDK writes into the request.
func tryAttributes(ctx context.Context, c client.Client) (namespace string, _ error) {
	request := &workflowservice.CountWorkflowExecutionsRequest{
		Query: fmt.Sprintf("%s = 'none' AND %s = 'none'", wire.AttributeStatus, wire.AttributeAgent),
	}
	_, err := c.CountWorkflow(ctx, request)
	return request.GetNamespace(), err
}

// addAttributes returns once the attributes can be used. Another worker may be adding them too, so a
// failure counts only if they stay unusable.
func addAttributes(ctx context.Context, c client.Client, namespace string) error {
	var refused error
	for _, name := range []string{wire.AttributeStatus, wire.AttributeAgent} {
		_, err := c.OperatorService().AddSearchAttributes(ctx, &operatorservice.AddSearchAttributesRequest{
			Namespace:        namespace,
			SearchAttributes: map[string]enums.IndexedValueType{name: enums.INDEXED_VALUE_TYPE_KEYWORD},
		})
		if errors.As(err, new(*serviceerror.PermissionDenied)) || errors.As(err, new(*serviceerror.Unimplemented)) {
			return err
		}
		refused = errors.Join(refused, err)
	}
	for waits := 0; ; waits++ {
		_, err := tryAttributes(ctx, c)
		if err == nil {
			return nil
		} else if waits == 2 {
			return errors.Join(refused, err)
		}
		select {
		case <-ctx.Done():
			return errors.Join(refused, err)
		case <-time.After(cacheRefresh):
		}
	}
}
