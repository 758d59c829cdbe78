package attachment_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/dormouse/dormouse/internal/job/attachment"
	"github.com/dormouse/dormouse/internal/testkit/seeded"
	"github.com/dormouse/dormouse/llm"
)

// step adds a response, and a result with attachments of these sizes. Each MiB up to three is a PDF's 20 pages.
func step(conversation []llm.Message, sizes ...int64) []llm.Message {
	result := llm.Message{Role: llm.RoleTool, Content: "ran"}
	for i, size := range sizes {
		result.Attachments = append(result.Attachments, llm.Attachment{Name: fmt.Sprint(len(conversation), "-", i), Size: size, Pages: int(min(size>>20, 3)) * 20})
	}
	return append(conversation, llm.Message{Role: llm.RoleAssistant}, result)
}

func attachmentsOf(conversation ...llm.Message) []llm.Attachment {
	all := []llm.Attachment{}
	for _, m := range conversation {
		all = append(all, m.Attachments...)
	}
	return all
}

func fits(shown []llm.Attachment) bool {
	var size int64
	var pages int
	for _, a := range shown {
		size, pages = size+a.Size, pages+a.Pages
	}
	return len(shown) <= 20 && size <= 20<<20 && pages <= 100
}

func TestRequestShowsTheNewestAttachmentsAndNamesTheRest(t *testing.T) {
	t.Parallel()
	sizes := rapid.SliceOfN(rapid.SampledFrom([]int64{1, 1, 1, 1 << 20, 3 << 20, 20 << 20}), 0, 25)
	seeded.Check(t, func(t *rapid.T) {
		var conversation []llm.Message
		dropped := 0
		for _, sizes := range rapid.SliceOfN(sizes, 1, 15).Draw(t, "steps") {
			conversation = step(conversation, sizes...)
			all, unanswered := attachmentsOf(conversation...), conversation[len(conversation)-1].Attachments

			request := attachment.Recent(conversation)

			shown := attachmentsOf(request...)
			require.Equal(t, all, attachmentsOf(conversation...), "the conversation itself is as it was")
			require.True(t, fits(shown))
			require.GreaterOrEqual(t, len(all)-len(shown), dropped, "none comes back")
			dropped = len(all) - len(shown)
			require.Equal(t, all[dropped:], shown)
			if fits(unanswered) {
				require.GreaterOrEqual(t, len(shown), len(unanswered))
			}
			for i, m := range conversation {
				for _, a := range m.Attachments {
					require.NotEqual(t, slices.ContainsFunc(shown, func(b llm.Attachment) bool { return a.Name == b.Name }),
						strings.Contains(request[i].Content, a.Label()), "%s is either shown or named", a.Name)
				}
			}
		}
	})
}

func TestRequestsPrefixChangesOnceInSixPicturesAtMost(t *testing.T) {
	t.Parallel()
	seeded.Check(t, func(t *rapid.T) {
		var conversation, last []llm.Message
		changes := 0
		for _, pictures := range rapid.SliceOfN(rapid.IntRange(0, 3), 30, 60).Draw(t, "pictures") {
			conversation = step(conversation, slices.Repeat([]int64{200 << 10}, pictures)...)
			request := attachment.Recent(conversation)
			if len(last) > 0 && !assert.ObjectsAreEqual(last, request[:len(last)]) {
				changes++
				require.Positive(t, pictures, "a step with no picture keeps the cache")
			}
			require.LessOrEqual(t, len(attachmentsOf(request...)), 10)
			last = request
		}
		require.LessOrEqual(t, changes, len(attachmentsOf(conversation...))/6)
	})
}
