package kernel_test

import (
	"bytes"
	"fmt"
	"image"
	_ "image/jpeg"
	"image/png"
	_ "image/png"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

// shown returns what a cell showed, with each picture's bytes as describe words them.
func (s *session) shown(t *testing.T, outcome kernel.Outcome, describe func([]byte) string) string {
	t.Helper()
	var all []string
	for _, picture := range outcome.Pictures {
		data, err := s.ReadPicture(picture, 1<<20)
		require.NoError(t, err)
		all = append(all, picture.Name+" "+describe(data))
	}
	return strings.Join(all, ", ")
}

func TestCellShowsAnyValueThatHasAPicture(t *testing.T) {
	t.Parallel()
	s := start(t)
	s.eval(t, `import os, pathlib, unittest.mock
class Png:
    def __init__(self, data): self.data = data
    def __repr__(self): return 'a Png'
    def _repr_png_(self): return self.data() if callable(self.data) else self.data
class Jpeg:
    def _repr_jpeg_(self): return b'\xff\xd8j'
def write(path, text): pathlib.Path(path).write_text(text)`)

	for _, tc := range []struct{ name, code, shown, output, note string }{
		{name: "the last value", code: "Png(b'a')", shown: "picture-1.png a", output: "[picture saved: picture-1.png]\n"},
		{name: "displayed", code: "display(Png(b'a'), 1, Jpeg())", shown: "picture-2.png a, picture-3.jpg \xff\xd8j", output: "]\n1\n["},
		{name: "as base64, with metadata", code: "Png(('Yg==', {}))", shown: "picture-4.png b"},
		{name: "before an error", code: "display(Png(b'c')); 1/0", shown: "picture-5.png c"},
		{name: "a path, as it was then", code: "write('a.PNG', '1'); display('a.PNG'); write('a.PNG', '2'); display(pathlib.Path('a.PNG')); os.remove('a.PNG')", shown: "a.PNG 1, a.PNG 2"},
		{name: "the same twice", code: "write('a.pdf', '1'); display('a.pdf', './a.pdf')", shown: "a.pdf 1"},
		{name: "a path that is no picture's", code: "write('a.txt', '1'); display('a.txt', 'none.png')", output: "'a.txt'\n'none.png'\n"},
		{name: "one that declines", code: "Png(None)", output: "a Png"},
		{name: "one that fails", code: "Png(lambda: 1/0)", output: "a Png", note: "A picture could not be shown: ZeroDivisionError"},
		{name: "its class", code: "Png", output: "<class"},
		{name: "a proxy", code: "unittest.mock.Mock()", output: "<Mock"},
		{name: "in a folder", code: "os.mkdir('d'); os.chdir('d'); write('a.png', 'd'); display('a.png')", shown: "d/a.png d"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			outcome := s.run(t, tc.code)
			assert.Equal(t, tc.shown, s.shown(t, outcome, func(data []byte) string { return string(data) }), "%+v", outcome)
			assert.Contains(t, outcome.Output, tc.output)
			assert.Contains(t, strings.Join(outcome.Notes, "\n"), tc.note)
		})
	}

	flood := s.run(t, "for n in range(25): display(Png(b'%d' % n))")
	assert.Len(t, flood.Pictures, 20)
	assert.Equal(t, []string{"Only the first 20 pictures of a cell are shown to you."}, flood.Notes)
}

func TestCellShowsWhatPILAndMatplotlibDraw(t *testing.T) {
	t.Parallel()
	s := startWith(t, kernel.Config{Dir: t.TempDir(), Python: testenv.SciencePython(t)})
	s.eval(t, `import io, matplotlib.pyplot as plt
from PIL import Image
plt.rc('figure', figsize=(1, 1))
sideways = Image.Exif(); sideways[0x0112] = 6
Image.new('RGB', (4, 2)).save('photo.jpg', exif=sideways)
Image.effect_noise((99, 99), 50).save('cut.png'); open('cut.png', 'r+b').truncate(200)`)
	format := func(data []byte) string {
		config, format, err := image.DecodeConfig(bytes.NewReader(data))
		require.NoError(t, err)
		if config.Width > 10 { // A figure's size depends on its fonts.
			return format
		}
		return fmt.Sprintf("%s %dx%d", format, config.Width, config.Height)
	}

	for _, tc := range []struct{ name, code, shown string }{
		{"an image", "Image.new('RGB', (4, 2))", "picture-1.png png 4x2"},
		{"a photograph, upright", "Image.open('photo.jpg')", "picture-2.jpg jpeg 2x4"},
		{"modes that PNG lacks", "display(Image.new('CMYK', (1, 2)), Image.new('F', (3, 2)))", "picture-3.png png 1x2, picture-4.png png 3x2"},
		{"a broken image", "display(Image.open('cut.png'), Image.new('L', (5, 2)))", "picture-5.png png 5x2"},
		{"show", "plt.plot([1]); plt.show()", "figure-1.png png"},
		{"left open", "plt.plot([1]);", "figure-2.png png"},
		{"saved and shown", "plt.plot([1]); plt.savefig('a.png'); plt.show()", "a.png png"},
		{"saved and closed", "plt.plot([1]); plt.savefig(fname='b.jpg'); plt.close()", "b.jpg jpeg"},
		{"saved twice, as no picture", "plt.plot([1]); plt.savefig('c.svg'); plt.savefig('c.pdf')", "c.svg png"},
		{"saved to a stream", "plt.plot([1]); plt.savefig(io.BytesIO())", "figure png"},
		{"saved, and then changed", "plt.plot([1]); plt.savefig('d.png'); plt.title('t');", "d.png png, figure-3.png png"},
		{"shown, and then changed", "fig, ax = plt.subplots(); display(fig); ax.plot([1, 2]); fig", "figure-4.png png, figure-5.png png"},
		{"closed", "plt.plot([1]); plt.close()", ""},
	} {
		t.Run(tc.name, func(t *testing.T) {
			outcome := s.run(t, tc.code)
			assert.Equal(t, kernel.Completed, outcome.Status, outcome.Error)
			assert.Equal(t, tc.shown, s.shown(t, outcome, format))
		})
	}
}

func TestFigureIsSavedOnceAndItsPathIsShown(t *testing.T) {
	t.Parallel()
	python := testenv.SciencePython(t)
	s := startWith(t, kernel.Config{Dir: t.TempDir(), Python: python})
	workspace := filepath.Join(s.dir, "workspaces", "alice")
	earlier := filepath.Join(workspace, "figure-1.png")
	require.NoError(t, os.WriteFile(earlier, []byte("from an earlier kernel"), 0o600))

	assert.Equal(t, "False", s.eval(t, "import sys\n'matplotlib' in sys.modules"))
	s.eval(t, "import matplotlib\nmatplotlib.use('TkAgg')\nimport matplotlib.pyplot as plt\nplt.rc('figure', figsize=(1, 1))")

	last := 1
	for _, tc := range []struct {
		name, code string
		figures    int
	}{
		{"show", "plt.plot([1]); plt.show()", 1},
		{"show in a loop", "for n in 1, 2: plt.plot([n]); plt.show(block=False)", 2},
		{"left open", "plt.plot([1]);", 1},
		{"the last value", "fig, ax = plt.subplots()\nfig", 1},
		{"the last value in a later cell", "ax.plot([2])\nfig", 1},
		{"every way at once", "fig, _ = plt.subplots()\nfig.show(); display(fig); plt.show()\nfig", 1},
		{"without pyplot", "fig = matplotlib.figure.Figure()\nfig.text(0, 0, 'a')\nfig", 1},
		{"pandas", "import pandas\npandas.Series([1]).plot();", 1},
		{"before a wait", "plt.plot([1])\nawait runtime.wait()", 1},
		{"a GUI backend", "matplotlib.use('QtAgg'); plt.ion(); plt.plot([1]);", 1},
		{"saved by the cell", "plt.plot([1]); plt.savefig('mine.png'); plt.show()", 0},
		{"saved, cleared and drawn again", "plt.plot([1]); plt.savefig('mine.png'); plt.clf(); plt.plot([2]);", 1},
		{"closed", "plt.plot([1]); plt.close()", 0},
		{"empty", "plt.figure();", 0},
	} {
		t.Run(tc.name, func(t *testing.T) {
			outcome := s.run(t, tc.code)
			var want strings.Builder
			for range tc.figures {
				last++
				fmt.Fprintf(&want, "[figure saved: figure-%d.png]\n", last)
			}
			assert.Equal(t, want.String(), outcome.Output, "%+v", outcome)
			assert.Empty(t, outcome.Error)
			assert.NoFileExists(t, filepath.Join(workspace, fmt.Sprintf("figure-%d.png", last+1)))
		})
	}

	file, err := os.Open(filepath.Join(workspace, fmt.Sprintf("figure-%d.png", last)))
	require.NoError(t, err)
	_, err = png.Decode(file)
	require.NoError(t, err)
	require.NoError(t, file.Close())
	kept, err := os.ReadFile(earlier)
	require.NoError(t, err)
	assert.Equal(t, "from an earlier kernel", string(kept))

	assert.Regexp(t, `\[figure saved: /.*/alice/figure-\d+\.png\]`, s.eval(t, "%mkdir sub\n%cd sub\nplt.plot([1]);"))

	broken := s.run(t, `plt.title(r"$\nope$");`)
	require.Len(t, broken.Notes, 1)
	assert.Contains(t, broken.Notes[0], "A figure could not be saved")

	endless := cell("class Slow(matplotlib.artist.Artist):\n  def draw(self, _):\n    while True: pass\nplt.ioff(); plt.figure().add_artist(Slow());")
	endless.Budget = waitLimit / 60
	assert.Equal(t, kernel.OverBudget, s.runCell(t, endless).Status)
	assert.Equal(t, "[]", s.eval(t, "plt.get_fignums()"))
}

func TestLaterCellLabelsAndSavesThePlot(t *testing.T) {
	t.Parallel()
	s := startScience(t)
	s.eval(t, `import matplotlib.pyplot as plt, pandas, weakref, gc
plt.rc('figure', figsize=(1, 1))
def state(): print([(axes.get_title(), len(axes.lines)) for axes in plt.gcf().axes])
def draw(): pandas.Series([1]).plot()
def is_blank(path): return plt.imread(path).std() == 0
plt.plot([1, 2]); plt.plot([2, 1]);`)

	s.exchange(t, []exchange{
		{name: "saved", code: "plt.savefig('a.png'); print(is_blank('a.png'))", output: "False\n"},
		{name: "not shown again", code: "state(); plt.show()", output: "[('', 2)]\n"},
		{name: "labelled", code: "plt.title('a'); state(); await runtime.wait()", output: "[('a', 2)]\n[figure saved: figure-2.png]\n"},
	})
	s, notes := s.restoreElsewhere(t)
	assert.Empty(t, notes)
	s.exchange(t, []exchange{
		{name: "restored", code: "state()", output: "[('a', 2)]\n"},
		{name: "labelled by its axes", code: "ax = plt.gca(); ax.set_title('b'); state()", output: "[('b', 2)]\n[figure saved: figure-3.png]\n"},
		{name: "saved before another", code: "plt.xlabel('x'); plt.savefig('b.png'); plt.plot([1]); state()", output: "[('', 1)]\n[figure saved: figure-4.png]\n"},
		{name: "kept in a variable", code: "ax = plt.gca()\nax.get_title()", output: "''"},
		{name: "another, title first", code: "plt.title('c')\nplt.plot([1]); state(); print(repr(ax.get_title()))", output: "[('c', 1)]\n''\n[figure saved: figure-5.png]\n"},
		{name: "another, out of sight", code: "plt.title('d'); draw(); state()", output: "[('d', 1)]\n[figure saved: figure-6.png]\n"},
		{name: "another, on the current axes", code: "pandas.Series([1]).plot(ax=plt.gca()); state()", output: "[('', 1)]\n[figure saved: figure-7.png]\n"},
		{name: "another, on axes that are handed on", code: "def on(ax): ax.plot([1])\nfor _ in 'ab':\n    on(plt.gca())\n    state(); plt.show()", output: "[('', 1)]\n[figure saved: figure-8.png]\n[('', 1)]\n[figure saved: figure-9.png]\n"},
		{name: "saved after show", code: "plt.plot([1]); plt.show(); plt.savefig('c.png'); print(is_blank('c.png'))", output: "[figure saved: figure-10.png]\nFalse\n"},
		{name: "another, on axes that a function draws on", code: "ax = plt.gca(); on(ax); state()", output: "[('', 1)]\n[figure saved: figure-11.png]\n"},
		{name: "closed", code: "plt.close(); plt.savefig('c.png')", note: "savefig saved an empty figure"},
	})

	s.eval(t, "plt.plot([1]); old = weakref.ref(plt.gcf())")
	for range 9 {
		s.eval(t, "pass")
	}
	for _, isGone := range []string{"False", "True"} {
		assert.Equal(t, isGone, s.eval(t, "gc.collect(); old() is None"))
	}
}

func TestWhatOnlyABrowserCanShowBecomesAFile(t *testing.T) {
	t.Parallel()
	s := startScience(t)
	s.eval(t, `import pandas, plotly.graph_objects as go
class Html:
    def __init__(self, text): self.text = text
    def _repr_html_(self): return self.text()
class Bundle:
    def _repr_mimebundle_(self, include, exclude): return {'text/html': 'h', 'image/svg+xml': '<svg/>'}, {}
class Markdown:
    def _repr_markdown_(self): return '# a'`)

	s.exchange(t, []exchange{
		{name: "Plotly, every way at once", code: "fig = go.Figure(go.Bar(y=[271828])); fig.show(); display(fig); fig", output: "[page saved: page-1.html]\n"},
		{name: "with its data and its scripts", code: "page = open('page-1.html').read(); '271828' in page, len(page) > 10**6", output: "(True, True)"},
		{name: "HTML", code: "display(Html(lambda: 'é')); open('page-2.html').read()", output: "[page saved: page-2.html]\n'<!doctype html>\\n<meta charset=\"utf-8\">\\né'"},
		{name: "HTML that is not whole", code: `Html(lambda: '<script src="https://a.test/b.js">')`, output: "[page saved: page-3.html, which loads scripts from the web]\n"},
		{name: "HTML that fails", code: "import io, contextlib\nwith contextlib.redirect_stdout(io.StringIO()): display(Html(lambda: 1/0))", note: "A page could not be saved: ZeroDivisionError"},
		{name: "SVG", code: "Bundle()", output: "[drawing saved: drawing-1.svg]\n"},
		{name: "text", code: "display(Markdown()); pandas.DataFrame({'a': [1]})", output: "# a\n   a\n0  1"},
	})
}
