package mongo

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	driver "go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/auth"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/topology"

	"github.com/dormouse/dormouse/store"
)

// The server's error codes.
const (
	codeUnauthorized  = 13
	codeIndexNotFound = 27
	codeTimeExpired   = 50
	codeDuplicateKey  = 11000
)

// Redact returns a MongoDB URL without its credentials and options, either of which may be secret.
func Redact(url string) string {
	scheme, rest, ok := strings.Cut(url, "://")
	if !ok {
		return "…"
	}
	at := strings.LastIndex(rest, "@")
	if strings.Contains(rest[:at+1], "?") { // Nothing tells which side of the @ is the secret.
		return scheme + "://…"
	}
	place, _, _ := strings.Cut(rest[at+1:], "?")
	return scheme + "://" + strings.TrimSuffix(place, "/")
}

// badURL leaves out the driver's words if they could quote a secret.
func badURL(url string, err error) error {
	const advice = "write it as mongodb://USER:PASSWORD@HOST:PORT/DATABASE?OPTIONS, with any of : / ? # [ ] @ % in the password percent-encoded"
	if strings.ContainsAny(url, "@?") {
		return errors.New("the URL or one of its options is not valid: " + advice)
	}
	return fmt.Errorf("%w: %s", err, advice)
}

// lastError finds the one useful part of the driver's account of every server that it knows.
var lastError = regexp.MustCompile(`Last error: ([^}]*[^} ])`)

// unreachableError rewords the driver's failure to find a server.
type unreachableError struct{ err error }

func (e unreachableError) Unwrap() error { return e.err }

func (e unreachableError) Error() string {
	reason := e.err.Error()
	if match := lastError.FindStringSubmatch(reason); match != nil {
		reason = match[1]
	} else if errors.Is(e.err, context.DeadlineExceeded) {
		reason = "it has not answered"
	}
	return fmt.Sprintf("cannot reach it: %s: check that MongoDB runs, and the URL's host, port and TLS options", reason)
}

// outcomes are the errors that say nothing about the server.
var outcomes = []error{
	store.ErrNotFound, store.ErrNotOwner, store.ErrConflict, context.Canceled, context.DeadlineExceeded,
}

// changeError is from a caller's own change to a record. It too says nothing about the server.
type changeError struct{ error }

// explain adds the store's name to a failure, and what to do about it, if that is known.
func (s *Store) explain(err error) error {
	if own, ok := errors.AsType[changeError](err); ok {
		return own.error
	}
	refusal, refused := errors.AsType[driver.ServerError](err)
	switch {
	case err == nil:
		return nil
	case errors.As(err, new(unreachableError)):
	case errors.As(err, new(topology.ServerSelectionError)) && !errors.Is(err, context.Canceled):
		err = unreachableError{err}
	case slices.ContainsFunc(outcomes, func(outcome error) bool { return errors.Is(err, outcome) }):
		return err
	case refused && refusal.HasErrorCode(codeTimeExpired): // The server, which is told the deadline, saw it pass first.
		return fmt.Errorf("%w: %w", context.DeadlineExceeded, err)
	case errors.As(err, new(*auth.Error)):
		err = errors.New("authentication failed: check the URL's user and password, and add ?authSource=admin if the user is defined there")
	case refused && refusal.HasErrorCode(codeUnauthorized):
		err = fmt.Errorf("%w: put in the URL a user who has the readWrite role on this database", err)
	}
	return fmt.Errorf("store %s: %w", s.name, err)
}

func notFound(kind, name string) error {
	return fmt.Errorf("%s %q: %w", kind, name, store.ErrNotFound)
}

// ignoreDuplicates is for an unordered insert of documents that another writer may have inserted.
func ignoreDuplicates(err error) error {
	bulk, ok := errors.AsType[driver.BulkWriteException](err)
	if !ok || bulk.WriteConcernError != nil {
		return err
	}
	for _, failure := range bulk.WriteErrors {
		if failure.Code != codeDuplicateKey {
			return err
		}
	}
	return nil
}
