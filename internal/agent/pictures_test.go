package agent_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/agent"
	"github.com/dormouse/dormouse/internal/testkit/mcptest"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/toolbox"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/tools/mcp"
)

// easel defines Png(width, height), whose data may be cut short, with no package.
const easel = `import struct, zlib
class Png:
    def __init__(self, width, height=1, cut=None):
        def chunk(body): return struct.pack('>I', len(body) - 4) + body + struct.pack('>I', zlib.crc32(body))
        pixels = zlib.compress(bytes((width + 1) * height))
        header = struct.pack('>IIBBBBB', width, height, 8, 0, 0, 0, 0)
        self.data = (b'\x89PNG\r\n\x1a\n' + chunk(b'IHDR' + header) + chunk(b'IDAT' + pixels) + chunk(b'IEND'))[:cut]
    def _repr_png_(self): return self.data
`

// painter shows a picture at each step, which is one pixel wider than the last. It reasons, as that is bound to
// the messages before it.
func painter(width, height int) func(modeltest.Request) modeltest.Reply {
	return func(request modeltest.Request) modeltest.Reply {
		if isSummary(request) {
			return modeltest.Text("So far so good.")
		}
		width++
		reply := modeltest.Code(easel + fmt.Sprintf("Png(%d, %d)", width, height))
		reply.Reasoning = "One more."
		return reply
	}
}

// look takes the next response, and returns its request.
func (r *rig) look() modeltest.Request {
	r.Helper()
	r.generate()
	requests := r.model.Requests()
	return requests[len(requests)-1]
}

func seenIn(request modeltest.Request) (seen []string) {
	for _, a := range request.Attachments() {
		seen = append(seen, fmt.Sprintf("%s %dx%d", a.Name, a.Width, a.Height))
	}
	return seen
}

func allText(request modeltest.Request) string {
	var text strings.Builder
	for _, m := range request.Messages {
		text.WriteString(m.Content + "\n")
	}
	return text.String()
}

func TestPictureThatCannotBeShownCostsOnlyItself(t *testing.T) {
	modeltest.EachAPI(t, func(t *testing.T) {
		r := newRig(t, modeltest.Code(easel+"display(Png(9, cut=40), Png(4000, 10))", "Png(3)"))
		r.step()
		r.moveHost()

		request := r.look()

		assert.Equal(t, []string{"[picture: picture-2.png] 2000x5", "[picture: picture-3.png] 3x1"}, seenIn(request))
		assert.Contains(t, allText(request), `Note: "picture-1.png" cannot be shown: it cannot be read`)
		assert.Equal(t, store.ResultCompleted, bodies[store.ToolResult](r)[0].Status)
	})
}

func TestOnlyPicturesAndPDFsThatAreHandedInByThemselvesAreShown(t *testing.T) {
	modeltest.EachAPI(t, func(t *testing.T) {
		r := newRig(t)
		picture := string(mcptest.Picture())
		for _, file := range [][2]string{
			{"scan", picture}, {"album/a.png", picture}, {"a.pdf", "%PDF-1.4\n%%EOF"}, {"a.csv", "BMI\n22"},
			{"cut.png", picture[:40]}, {"IMG_1.HEIC", "\x00\x00\x00\x18ftypheic"},
		} {
			r.hand(file[0], file[1])
		}

		request := r.look()

		assert.Equal(t, []string{"[picture: scan] 30x20", "[PDF: a.pdf] 0x0"}, seenIn(request))
		text := allText(request)
		assert.Contains(t, text, `"album/a.png"`)
		assert.Contains(t, text, `"cut.png" cannot be shown: it cannot be read`)
		assert.Contains(t, text, `"IMG_1.HEIC" cannot be shown: it is no PNG`)
		assert.Equal(t, 2, strings.Count(text, "cannot be shown"))
	})
}

func TestToolsPictureIsShownAndIsInTheWorkspace(t *testing.T) {
	r := newRig(t, modeltest.Code("await tools.kit.snap()"))
	box, err := toolbox.New(toolbox.Config{Servers: map[string]mcp.Server{"kit": mcptest.Stdio(t)}})
	require.NoError(t, err)
	t.Cleanup(box.Close)
	r.Toolbox, r.Profiles = box, agent.Profiles{"default": {Grant: toolbox.Grant{Tools: []string{"kit"}}}}
	name := "tool-" + store.BlobHash(mcptest.Picture())[:8] + ".png"

	assert.Equal(t, `'snapped\n[picture: `+name+`]'`+"\nNote: The cell made these calls with effects. What they did stays done:\n- tools.kit.snap {}: completed", r.step())

	assert.Equal(t, []string{"[picture: " + name + "] 30x20"}, seenIn(r.look()))
	assert.Equal(t, string(mcptest.Picture()), r.read(name))
}

func TestOldPicturesLeaveTheRequestSeveralAtATime(t *testing.T) {
	modeltest.EachAPI(t, func(t *testing.T) {
		r := newRig(t)
		r.serve(painter(0, 1))
		for range 14 {
			r.step()
		}

		var counts []int
		requests := r.model.Requests()
		for _, request := range requests {
			counts = append(counts, len(request.Attachments()))
		}
		assert.Equal(t, []int{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 5, 6, 7}, counts)
		last := requests[len(requests)-1]
		assert.Equal(t, "[picture: picture-7.png] 7x1", seenIn(last)[0])
		assert.Contains(t, allText(last), "[picture: picture-6.png] is no longer shown")
	})
}

func TestPicturesFillTheWindowAndTheNewestOutlivesEachCompaction(t *testing.T) {
	modeltest.EachAPI(t, func(t *testing.T) {
		const window, side = 14_000, 1500 // A picture is about 4,000 tokens, which is more than a compaction keeps.
		r := newRig(t)
		r.serve(painter(side, side))
		r.Meter.Models = map[string]llm.Facts{"p/m": {ContextWindow: window}}
		for range 8 {
			r.Agent = agent.New(r.Config) // A new worker starts from the last compaction.
			r.step()
		}

		assert.Contains(t, r.purposes(), "compaction")
		for step, request := range slices.DeleteFunc(r.model.Requests(), isSummary)[1:] {
			seen := seenIn(request)
			require.NotEmpty(t, seen)
			assert.Equal(t, fmt.Sprintf("[picture: picture-%d.png] %dx%d", step+1, side+step+1, side), seen[len(seen)-1])
			assert.Less(t, len(seen)*side*side/750, window)
		}
	})
}

// forgetful is a store that has lost its blobs.
type forgetful struct{ store.Store }

func (forgetful) Blob(context.Context, string, string) ([]byte, error) { return nil, store.ErrDamaged }

func TestModelIsToldOfAPictureThatItCannotBeGiven(t *testing.T) {
	modeltest.EachAPI(t, func(t *testing.T) {
		t.Parallel()
		for name, prevent := range map[string]func(*rig){
			"it is blind": func(r *rig) {
				_, err := r.Open(r.ctx, r.run, agent.OpenInput{Profile: store.Profile{Model: "p/" + modeltest.Blind}})
				require.NoError(r, err)
			},
			"its window is too small": func(r *rig) { r.Meter.Models = map[string]llm.Facts{"p/m": {ContextWindow: 10_000}} },
			"the store has lost it":   func(r *rig) { r.Store = forgetful{r.Store} },
		} {
			t.Run(name, func(t *testing.T) {
				r := newRig(t, cells(easel+"Png(2000, 2000)", "1")...)
				prevent(r)
				r.step()
				r.step()

				request := r.look()

				assert.Empty(t, request.Attachments())
				assert.Contains(t, allText(request), "[picture: picture-1.png] You cannot see this file")
				var unseen [][]string
				for _, response := range bodies[store.ModelResponse](r) {
					unseen = append(unseen, response.Unseen)
				}
				assert.Equal(t, [][]string{nil, {"picture-1.png"}, nil}, unseen, "the person is told once")
			})
		}
	})
}
