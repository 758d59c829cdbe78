package server

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"image"
	"image/png"
	"io"
	"mime/multipart"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/data/files"
	"github.com/dormouse/dormouse/internal/data/folder"
	"github.com/dormouse/dormouse/internal/job/blobfile"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

// form returns the body and the headers of a turn with files, which come as paths and contents.
func (c *caller) form(input string, pathsAndContents ...string) (body string, headers []string) {
	c.Helper()
	var text strings.Builder
	form := multipart.NewWriter(&text)
	for i := 0; i < len(pathsAndContents); i += 2 {
		part, err := form.CreateFormFile("files", pathsAndContents[i])
		require.NoError(c, err)
		_, err = io.WriteString(part, pathsAndContents[i+1])
		require.NoError(c, err)
	}
	require.NoError(c, form.WriteField("input", input))
	require.NoError(c, form.Close())
	return text.String(), []string{"Content-Type", form.FormDataContentType()}
}

func TestFilesGoInAndComeOutAndAreNeverAPage(t *testing.T) {
	const page = "<!doctype html><svg><script>alert(1)</script>"
	outside := filepath.Join(t.TempDir(), "outside.txt")
	require.NoError(t, os.WriteFile(outside, []byte("not the session's"), 0o600))
	c := newUser(t, modeltest.Code(fmt.Sprintf(`
import os, shutil
shutil.copy("data/in/big.bin", "copy.bin")
receipt = await local.send("Here.", files=["page.html"])
os.makedirs(receipt["id"])
open(receipt["id"] + "/page.html", "w").write("an impostor")
open("page.html", "a").write("<p>later")
os.symlink(%q, "link")
os.symlink(%q, "door")`, outside, filepath.Dir(outside))), modeltest.Text("Done."))
	big := make([]byte, 3*maxBodyBytes+1)
	rand.Read(big)
	var dot bytes.Buffer
	require.NoError(t, png.Encode(&dot, image.NewGray(image.Rect(0, 0, 8, 8))))

	body, headers := c.form(fmt.Sprintf(`{"prompt": "go", "model": %q}`, c.model),
		"data/in/big.bin", string(big), "page.html", page, `é "1".svg`, page, "data/empty", "", "dot.png", dot.String())
	headers = append(headers, "Idempotency-Key", "k")
	receipt := ask[starter.Receipt](c, 202, "POST", c.path+"/turns", body, headers...)
	require.Equal(t, []string{"Here."}, c.result(receipt).Said)
	assert.Equal(t, receipt, ask[starter.Receipt](c, 202, "POST", c.path+"/turns", body, headers...), "the same files are the same message")

	speech := get[[]store.Event](c, c.path+"/transcript?types=speech")[0].ID
	assert.Equal(t, "file folder file folder file | link file link file folder | file file", c.pagesOf("type", c.path+"/files?limit=5"))
	assert.Contains(t, c.call("GET", c.path+"/files", "").body, `"path":"data/empty","type":"file","size":0,`)
	for path, want := range map[string]string{
		"/files/copy.bin": string(big), "/files/data%2Fin%2Fbig.bin": string(big), "/files/data/empty": "", "/files/dot.png": dot.String(),
		"/files/page.html": page + "<p>later", "/files/%C3%A9%20%221%22.svg": page, "/speech/" + speech + "/files/page.html": page,
	} {
		r := c.call("GET", c.path+path, "")
		assert.Equal(t, store.BlobHash([]byte(want)), store.BlobHash([]byte(r.body)), "%s: %.100s", path, r.body)
		assert.Equal(t, octetStream, r.header.Get("Content-Type"), path)
		assert.Regexp(t, `^attachment; filename`, r.header.Get("Content-Disposition"), path)
		assert.Contains(t, r.header.Get("Content-Security-Policy"), "sandbox", path)
		assert.Equal(t, "nosniff", r.header.Get("X-Content-Type-Options"), path)
	}
	for _, path := range []string{"link", "door/outside.txt", "data", "absent", "copy.bin/x", "..%2F..%2Fstore.db", "%2Fetc%2Fhostname", "a%00b", strings.Repeat("x", 300)} {
		c.refused(404, "there is no file", "GET", c.path+"/files/"+path, "")
	}

	message := get[[]store.Event](c, c.path+"/transcript?types=user_message")[0].Body.(store.UserMessage)
	require.Len(t, message.Attachments, 1)
	shown := c.call("GET", c.path+"/attachments/"+message.Attachments[0].SHA256, "")
	assert.Equal(t, "image/png", shown.header.Get("Content-Type"))
	assert.Equal(t, message.Attachments[0].SHA256, store.BlobHash([]byte(shown.body)))
	c.refused(404, "no attachment", "GET", c.path+"/attachments/"+store.BlobHash([]byte(page)), "")
}

func TestABadFormSendsNoMessage(t *testing.T) {
	c := newUser(t)
	input := fmt.Sprintf(`{"prompt": "go", "model": %q}`, c.model)
	for _, tt := range []struct {
		input string
		files []string
		want  string
	}{
		{input, []string{"../up", "x"}, "cannot be a path"},
		{input, []string{"/etc/x", "x"}, "cannot be a path"},
		{input, []string{"", "x"}, "cannot be a path"},
		{input, []string{strings.Repeat("x", 256), "x"}, "cannot be a path"},
		{input, []string{"a", "x", "a", "y"}, "rename one"},
		{input, []string{"a", "x", "a/b", "y"}, "rename one"},
		{input, []string{"a/b", "x", "a", "y"}, "rename one"},
		{`{"promt": "go"}`, nil, "the keys are"},
		{`{"files_blob": "x"}`, nil, "not taken over HTTP"},
		{`{"agent": "nobody"}`, []string{"a", "x"}, "no profile"},
		{`go`, nil, "input is not JSON"},
	} {
		body, headers := c.form(tt.input, tt.files...)
		c.refused(400, tt.want, "POST", c.path+"/turns", body, headers...)
	}

	body, headers := c.form(input, "a", strings.Repeat("x", 1000))
	for _, cut := range []int{0, 500, strings.Index(body, `Content-Disposition: form-data; name="input"`), len(body) - 10} {
		c.refused(400, "not whole", "POST", c.path+"/turns", body[:cut], headers...)
	}
	c.refused(400, "unknown or repeated field", "POST", c.path+"/turns", strings.Replace(body, `name="files"`, `name="file"`, 1), headers...)

	var many []string
	for i := range blobfile.MaxFiles + 1 {
		many = append(many, fmt.Sprint(i), "")
	}
	body, headers = c.form(input, many...)
	c.refused(413, "up to 10000 files", "POST", c.path+"/turns", body, headers...)
	c.refused(404, "no session", "GET", c.path, "")
}

func TestADiffIsThatOfTheSessionsFolder(t *testing.T) {
	c := newUser(t, modeltest.Code("open('a.txt', 'w').write('new\\n')"), modeltest.Text("Done."))
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "a.txt"), []byte("old\n"), 0o600))
	copied, _, err := folder.Folders{Reader: files.Reader{Store: db}}.Copy(c.ctx, c.session, dir, "")
	require.NoError(t, err)
	blob, err := blobfile.PutLocal(c.ctx, db, c.session, copied)
	require.NoError(t, err)
	turn, err := c.client.Start(c.ctx, c.session, api.TurnInput{Prompt: "go", Model: c.model, NoNudge: true, FilesBlob: blob})
	require.NoError(t, err)
	_, err = turn.Result(c.ctx)
	require.NoError(t, err)

	diff := get[folder.Diff](c, c.path+"/diff")
	assert.Equal(t, []folder.ChangedFile{{Path: "a.txt", Change: "modified"}}, diff.Files)
	assert.Contains(t, diff.Patch, "-old\n+new\n")
}
