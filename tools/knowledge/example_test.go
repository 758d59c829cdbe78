package knowledge_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/dormouse/dormouse/tools/knowledge"
)

func Example() {
	dir, err := os.MkdirTemp("", "knowledge")
	if err != nil {
		log.Panic(err)
	}
	defer os.RemoveAll(dir)
	library := knowledge.New(dir)
	defer library.Close()

	faq := filepath.Join(dir, "dormice.jsonl")
	err = os.WriteFile(faq, []byte(`
{"id": 1, "qtype": "diet", "question": "What does a dormouse eat?", "answer": "Hazelnuts, berries, flowers and insects."}
{"id": 2, "qtype": "habits", "question": "How long does a dormouse sleep?", "answer": "It hibernates for six months or more, from October to May."}
`), 0o600)
	if err != nil {
		log.Panic(err)
	}

	ctx := context.Background()
	if _, err := library.Add(ctx, "animals", faq); err != nil {
		log.Panic(err)
	}
	hits, err := library.Search(ctx, "animals", "how long do they sleep?", 1)
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(knowledge.Format(hits))
	// Output:
	// [Retrieved 1] id=2 qtype=habits
	// Question: How long does a dormouse sleep?
	// Answer: It hibernates for six months or more, from October to May.
}
