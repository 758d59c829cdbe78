package prompt_test

import (
	"fmt"

	"github.com/dormouse/dormouse/prompt"
)

func ExampleFill() {
	text, err := prompt.Fill(`Translate {text} as in {"fr": "…"}. Keep {{marks}}.`, "", map[string]string{"text": "{cat}"})
	fmt.Println(text, err)
	// Output: Translate {cat} as in {"fr": "…"}. Keep {marks}. <nil>
}
