package server

import (
	"cmp"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"strings"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job/blobfile"
	"github.com/dormouse/dormouse/internal/job/limits"
)

// readTurnForm reads multipart/form-data, whose files go to the store as they arrive. It has check look at the input as
// soon as that is there, so that a mistake in it costs no upload.
func (h *Handler) readTurnForm(w http.ResponseWriter, r *http.Request, into string, check func(api.TurnInput) error) (in api.TurnInput, err error) {
	if err := checkEncoding(r); err != nil {
		return in, err
	}
	bePatient(w, r)
	defer drain(r)
	form := newFormReader(r)
	upload, hasInput := blobfile.NewUpload(h.Store, r.PathValue("session")), false
	for {
		part, err := form.NextPart()
		switch {
		case err == io.EOF: //nolint:errorlint // A form that is cut short gives a wrapped one.
			in.FilesBlob, err = upload.Finish(r.Context())
			return in, err
		case err != nil || len(part.Header) == 0:
			return in, brokenForm(cmp.Or(err, io.ErrUnexpectedEOF))
		case part.FormName() == "files":
			err = upload.Add(r.Context(), into+pathOf(part), formPart{part})
		case part.FormName() == "input" && !hasInput:
			hasInput = true
			in, err = readFormInput(formPart{part}, check)
		default:
			err = badRequest("unknown or repeated field %.40q: a turn has one input, and any number of files", part.FormName())
		}
		if errors.Is(err, blobfile.ErrTooMuch) {
			return in, refusal{err, http.StatusRequestEntityTooLarge}
		} else if err != nil {
			return in, err
		}
	}
}

// newFormReader returns a reader that gives [io.EOF] only at the form's last boundary. Left to itself, it would also give
// that for a body which ends in a part's headers, and the files before would pass for all.
func newFormReader(r *http.Request) *multipart.Reader {
	_, parameters, _ := mime.ParseMediaType(r.Header.Get("Content-Type")) // Without a boundary, the first part fails.
	return multipart.NewReader(io.MultiReader(r.Body, strings.NewReader("\r\n"), cutShort{}), parameters["boundary"])
}

type cutShort struct{}

func (cutShort) Read([]byte) (int, error) { return 0, io.ErrUnexpectedEOF }

func readFormInput(part io.Reader, check func(api.TurnInput) error) (in api.TurnInput, _ error) {
	text, err := io.ReadAll(io.LimitReader(part, limits.MaxTextBytes+1))
	switch {
	case err != nil:
		return in, err
	case len(text) > limits.MaxTextBytes:
		return in, refuse(http.StatusRequestEntityTooLarge, "input is over the limit of %d bytes: send the text as a file", limits.MaxTextBytes)
	}
	if err := decodeJSON("input", text, &in); err != nil {
		return in, err
	}
	return in, check(in)
}

// pathOf is [multipart.Part.FileName] that keeps the folders.
func pathOf(part *multipart.Part) string {
	_, parameters, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition")) // It has given the part's name.
	return strings.TrimPrefix(parameters["filename"], "./")
}

// A formPart tells the client's failures from the store's.
type formPart struct{ io.Reader }

func (p formPart) Read(into []byte) (int, error) {
	n, err := p.Reader.Read(into)
	if err != nil && err != io.EOF {
		return n, brokenForm(err)
	}
	return n, err
}

func brokenForm(err error) error {
	return badRequest("the form is not whole, or stood still for %s, so no message is sent: %.200w: send it again", clientTimeout, err)
}
