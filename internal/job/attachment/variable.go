package attachment

import (
	"encoding/json"
	"strings"

	"github.com/dormouse/dormouse/llm"
)

// variableMark starts a chain's variable that is a picture or a PDF. Variables are text, so the attachment follows as
// JSON, and its data is among the run's blobs.
const variableMark = "dormouse-attachment:"

// Variable returns the value of a variable that stands for an attachment.
func Variable(a llm.Attachment) string {
	described, _ := json.Marshal(a) // It holds only strings and numbers.
	return variableMark + string(described)
}

// FromVariable returns the attachment that a variable's value stands for, if it stands for one.
func FromVariable(value string) (a llm.Attachment, ok bool) {
	described, ok := strings.CutPrefix(value, variableMark)
	return a, ok && json.Unmarshal([]byte(described), &a) == nil
}
