package server

import (
	"cmp"
	"errors"
	"io/fs"
	"mime"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dormouse/dormouse/internal/data/files"
	"github.com/dormouse/dormouse/internal/data/folder"
	"github.com/dormouse/dormouse/internal/job/attachment"
	"github.com/dormouse/dormouse/internal/job/blobfile"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

const octetStream = "application/octet-stream"

// pictureTypes are all that is served as itself. None can hold a script.
var pictureTypes = []string{"image/png", "image/jpeg", "image/gif", "image/webp"}

// listedFile is what a [store.File] says of the file itself, and not of where it is stored.
type listedFile struct {
	Path    string      `json:"path"`
	Type    fileType    `json:"type"`
	Size    int64       `json:"size"`
	Mode    fs.FileMode `json:"mode"`
	ModTime time.Time   `json:"mod_time,omitzero"`
	Link    string      `json:"link,omitempty"`
}

type fileType string

var fileTypes = map[fs.FileMode]fileType{0: "file", fs.ModeDir: "folder", fs.ModeSymlink: "link"}

func (h *Handler) getFiles(w http.ResponseWriter, r *http.Request) error {
	return answerList(w, r, func(page store.Page) (listed []listedFile, next string, _ error) {
		row, err := h.lookup(r.Context(), r.PathValue("session"))
		if err != nil || row.ID == "" { // With no id, no worker has opened it yet.
			return nil, "", err
		}
		all, err := h.Folders.List(r.Context(), row.Name)
		all, next = pageOf(all, page, func(file store.File) string { return file.Path })
		for _, f := range all {
			listed = append(listed, listedFile{f.Path, fileTypes[f.Mode.Type()], f.Size, f.Mode, f.ModTime, f.Link})
		}
		return listed, next, err
	})
}

func (h *Handler) getFile(w http.ResponseWriter, r *http.Request) error {
	content, err := h.Folders.Open(r.Context(), r.PathValue("session"), r.PathValue("path"))
	return h.download(w, r, content, err)
}

func (h *Handler) getSentFile(w http.ResponseWriter, r *http.Request) error {
	content, err := h.Folders.OpenSent(r.Context(), r.PathValue("session"), r.PathValue("id"), r.PathValue("path"))
	return h.download(w, r, content, err)
}

func (h *Handler) getHeldFile(w http.ResponseWriter, r *http.Request) error {
	hold, err := h.client.Hold(r.Context(), r.PathValue("id"))
	if err != nil {
		return err
	}
	content, err := h.Folders.OpenHeld(hold, r.PathValue("path"))
	return h.download(w, r, content, err)
}

// download answers with a file, or with the error that came in its place.
func (h *Handler) download(w http.ResponseWriter, r *http.Request, content files.Content, err error) error {
	body := &fileBody{w: w, file: content.File, mediaType: octetStream}
	if err == nil {
		err = content.Copy(r.Context(), body)
	}
	switch name := r.PathValue("path"); {
	case err == nil:
		body.begin()
	case body.begun: // The body is shorter than its Content-Length, so the client sees that it is cut.
		h.logger.Debug("a download was cut short", "route", r.Pattern, "error", err)
	case errors.Is(err, fs.ErrNotExist):
		return refuse(http.StatusNotFound, "there is no file %.80q there, and folders and links are not served: give the path of a listed file", name)
	case errors.Is(err, files.ErrLeftOut):
		return refuse(http.StatusNotFound, "there is no file %.80q here: %w: ask the host that ran the session's last cell", name, err)
	case errors.Is(err, fs.ErrPermission):
		return refuse(http.StatusForbidden, "the mode of %.80q lets nobody read it: have the agent change that", name)
	default:
		return err
	}
	return nil
}

// getAttachment judges a blob by its content alone, so nothing that a cell wrote chooses its type.
func (h *Handler) getAttachment(w http.ResponseWriter, r *http.Request) error {
	hash := r.PathValue("hash")
	data, err := h.Store.Blob(r.Context(), r.PathValue("session"), hash)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return err
	}
	mediaType := attachment.Sniff(data)
	body := &fileBody{w: w, file: blobfile.Shown(llm.Attachment{SHA256: hash, MediaType: mediaType, Size: int64(len(data))}), mediaType: mediaType}
	if mediaType == llm.PDF {
		body.mediaType = octetStream
	} else if !slices.Contains(pictureTypes, mediaType) {
		return refuse(http.StatusNotFound, "the session has no attachment %.80q: give the sha256 of one that an event has", hash)
	}
	_, _ = body.Write(data) // If the client has gone, there is nobody to tell.
	return nil
}

// A fileBody is an answer that no browser takes for a page. Its headers wait for the first write, so that a file
// which cannot be read at all gets an error.
type fileBody struct {
	w         http.ResponseWriter
	file      store.File
	mediaType string
	begun     bool
}

func (b *fileBody) Write(data []byte) (int, error) {
	b.begin()
	return patientWriter{b.w}.Write(data)
}

func (b *fileBody) begin() {
	if b.begun {
		return
	}
	b.begun = true
	disposition := "inline"
	if b.mediaType == octetStream {
		disposition = "attachment"
	}
	header := b.w.Header()
	header.Set("Content-Type", b.mediaType)
	header.Set("Content-Length", strconv.FormatInt(b.file.Size, 10))
	header.Set("Content-Disposition", cmp.Or(mime.FormatMediaType(disposition, map[string]string{"filename": path.Base(b.file.Path)}), disposition))
	header.Set("Content-Security-Policy", "default-src 'none'; sandbox")
	header.Set("X-Content-Type-Options", "nosniff")
}

func (h *Handler) getDiff(w http.ResponseWriter, r *http.Request) error {
	session := r.PathValue("session")
	changes, err := h.Folders.Changes(r.Context(), session)
	if err != nil {
		return err
	}
	var patch strings.Builder
	omitted, err := changes.Patch(r.Context(), &patch, true)
	if err != nil {
		return err
	}
	changes.Unknown = append(changes.Unknown, omitted...)
	return answer(w, http.StatusOK, folder.Diff{Report: changes.Report(session), Patch: patch.String()})
}
