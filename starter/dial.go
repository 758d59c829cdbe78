package starter

import (
	"context"
	"net/url"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/dormouse/dormouse/internal/job/limits"
)

// resourceHeader is where the Temporal SDK repeats a workflow's id, for proxies to route by.
const resourceHeader = "temporal-resource-id"

// DialOption lets a Temporal client use ids that are not printable ASCII, such as "résumé". The SDK
// copies an id into a header, where gRPC refuses those. Put it in ConnectionOptions.DialOptions, of
// the clients of both this package and the workers.
func DialOption() grpc.DialOption {
	return grpc.WithChainUnaryInterceptor(func(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
		headers, _ := metadata.FromOutgoingContext(ctx) // a copy
		for i, id := range headers[resourceHeader] {
			if strings.ContainsFunc(id, func(r rune) bool { return r < ' ' || r > '~' }) {
				headers[resourceHeader][i] = url.PathEscape(id)
				ctx = metadata.NewOutgoingContext(ctx, headers)
			}
		}
		return invoke(ctx, method, request, reply, conn, options...)
	})
}

// explainID gives its mend to the error of a client that lacks [DialOption].
func explainID(err error) error {
	if err != nil && strings.Contains(err.Error(), resourceHeader) {
		return limits.Invalidf("%w: use an id of printable ASCII, or dial Temporal with starter.DialOption", err)
	}
	return err
}
