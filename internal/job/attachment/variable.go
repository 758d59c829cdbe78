package attachment

import (
	"encoding/json"
	"strings"

	"github.com/dormouse/dormouse/llm"
)

// A chain's variables are text. One that is a picture or a PDF holds this mark, and then the attachment as
// JSON. Its data is among the run's blobs.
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
