package report

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/html"

	"github.com/dormouse/dormouse/api"
)

func write(t *testing.T, c Comparison) *html.Node {
	t.Helper()
	var out strings.Builder
	require.NoError(t, Write(&out, c))
	require.True(t, utf8.ValidString(out.String()))
	document, err := html.Parse(strings.NewReader(out.String()))
	require.NoError(t, err)
	return document
}

// find returns the elements under n that have the tag, or the attribute, that is wanted: "p" or "id=x".
func find(n *html.Node, wanted string) (found []*html.Node) {
	key, value, isAttribute := strings.Cut(wanted, "=")
	for d := range n.Descendants() {
		if d.Type == html.ElementNode && (d.Data == wanted || isAttribute && attribute(d, key) == value) {
			found = append(found, d)
		}
	}
	return found
}

func attribute(n *html.Node, key string) string {
	for _, a := range n.Attr {
		if a.Key == key {
			return a.Val
		}
	}
	return ""
}

// texts returns the words of each element, parted by single spaces.
func texts(nodes []*html.Node) (all []string) {
	for _, n := range nodes {
		var text strings.Builder
		for d := range n.Descendants() {
			if d.Type == html.TextNode {
				text.WriteString(d.Data)
			}
		}
		all = append(all, strings.Join(strings.Fields(text.String()), " "))
	}
	return all
}

// saying returns a comparison whose every string is text.
func saying(text string) Comparison {
	steps := []api.ReActStep{{Step: 1, ActionPrefix: text, Observation: text}}
	return Comparison{
		Title: text, Base: text, Adapter: text, Method: text, Settings: []Setting{{text, text}}, Metrics: []Metric{{Name: text}},
		Differences: []Record{{
			ID: text, Query: text, Gold: text,
			Base:    Outcome{Result: api.ReActResult{Steps: steps, LastGeneration: text, Error: text}},
			Adapter: Outcome{Result: api.ReActResult{Steps: steps, Completed: true, FinalAnswer: text}, Met: []string{text}},
		}},
	}
}

func TestTextStaysText(t *testing.T) {
	skeleton := func(document *html.Node) (parts []string) {
		for n := range document.Descendants() {
			if n.Type != html.TextNode {
				parts = append(parts, fmt.Sprint(n.Data, n.Attr))
			}
		}
		return parts
	}
	plain := write(t, saying("PLAIN"))
	for _, text := range []string{
		`<script>alert(1)</script>`, `</title></pre></text></svg><img src=x onerror=alert(1)>`, `" onclick="x`, `<!--`,
		`<think>&amp; {{.}} %s ]]>`, `眠り鼠 🐭`,
	} {
		document := write(t, saying(text))
		assert.Equal(t, skeleton(plain), skeleton(document), text)
		assert.Equal(t, strings.ReplaceAll(texts(find(plain, "html"))[0], "PLAIN", text), texts(find(document, "html"))[0])
	}
}

func TestThePolicyAllowsOnlyThePagesOwnStyle(t *testing.T) {
	document := write(t, saying("x"))
	sheets := find(document, "style")
	require.Len(t, sheets, 1)
	hash := sha256.Sum256([]byte(sheets[0].FirstChild.Data))
	assert.Contains(t, attribute(find(document, "http-equiv=Content-Security-Policy")[0], "content"),
		"default-src 'none'; style-src 'sha256-"+base64.StdEncoding.EncodeToString(hash[:])+"';")
	assert.Empty(t, find(document, "script"))
	for n := range document.Descendants() {
		assert.Empty(t, attribute(n, "src")+attribute(n, "style"))
		assert.Regexp(t, `^(#\w+)?$`, attribute(n, "href"))
	}
}

func TestAChangeIsClaimedOnlyWhereItsIntervalLeavesOutZero(t *testing.T) {
	for want, difference := range map[string]Estimate{
		"The adapter is better in m: from 25.0% to 50.0%, or +25.0 points (+1.0 to +40.0).":       {0.25, 0.01, 0.4},
		"The adapter is worse in m: from 25.0% to 50.0%, or −25.0 points (−40.0 to −1.0).":        {-0.25, -0.4, -0.01},
		"There is no clear difference in m: from 25.0% to 50.0%, or +25.0 points (0.0 to +40.0).": {0.25, 0, 0.4},
		"There is no clear difference in m: from 25.0% to 50.0%, or 0.0 points (−10.0 to +10.0).": {-1e-9, -0.1, 0.1},
	} {
		metrics := []Metric{{"m", Estimate{Value: 0.25}, Estimate{Value: 0.5}, difference}, {Name: "another"}}
		assert.Equal(t, []string{want}, texts(find(write(t, Comparison{Metrics: metrics, Decisive: "m"}), "class=headline")))
	}
}

func TestTheChartAndTheTableHaveEachInterval(t *testing.T) {
	document := write(t, Comparison{Metrics: []Metric{{"m", Estimate{0.2, 0.1, 0.3}, Estimate{0.5, 0.4, 1}, Estimate{0.3, 0.1, 0.38}}}})
	assert.Equal(t, []string{"20.0% 10.0 to 30.0", "50.0% 40.0 to 100.0", "+30.0 +10.0 to +38.0"}, texts(find(document, "td")))
	assert.Equal(t, []string{"0%", "25%", "50%", "75%", "100%", "−40", "−20", "0", "+20", "+40"}, texts(find(document, "class=tick")))
	for class, want := range map[string][]string{
		"base": {"10.00%", "20.00%", "30.00%"}, "adapter": {"40.00%", "50.00%", "100.00%"}, "change better": {"62.50%", "87.50%", "97.50%"},
	} {
		bar := find(document, "class=bar "+class)[0]
		line, marker := find(bar, "line")[0], find(bar, "rect")[0]
		assert.Equal(t, want, []string{attribute(line, "x1"), attribute(marker, "x"), attribute(line, "x2")}, class)
	}
}

func TestRecordsAreGroupedByTheLastMetric(t *testing.T) {
	met := func(names ...string) Outcome { return Outcome{Met: names} }
	document := write(t, Comparison{Metrics: []Metric{{Name: "calls"}, {Name: "right"}}, Differences: []Record{
		{ID: "both", Base: met("right"), Adapter: met("calls", "right")},
		{ID: "lost", Base: met("right"), Adapter: met("calls")},
		{ID: "won", Base: met("calls"), Adapter: met("right")},
		{ID: "neither", Adapter: met("calls")},
	}})
	for id, want := range map[string][]string{"mended": {"won"}, "broken": {"lost"}, "other": {"both", "neither"}} {
		assert.Equal(t, want, texts(find(find(document, "id="+id)[0], "summary")), id)
	}
	assert.Equal(t, []string{"✓ calls", "✗ right", "✗ calls", "✓ right"}, texts(find(find(document, "id=mended")[0], "li")))
}

func TestThePageSaysWhatItLeavesOut(t *testing.T) {
	records := make([]Record, shown.Records+1)
	records[0].Base.Result = api.ReActResult{
		Steps: make([]api.ReActStep, shown.Steps+3), LastGeneration: "\xff" + strings.Repeat("é", shown.Characters+3) + "end",
	}
	document := write(t, Comparison{Differences: records})
	assert.Len(t, find(document, "details"), shown.Records)
	assert.Len(t, find(document, "class=observation"), shown.Steps)
	for _, want := range []string{"the first 100 of 101", "Steps left out: 3.", "é [7 characters left out] é", "éend"} {
		assert.Contains(t, texts(find(document, "main"))[0], want)
	}
}
