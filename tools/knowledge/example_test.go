package knowledge_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/dormouse/dormouse/tools/knowledge"
)

func Example() {
	dir, err := os.MkdirTemp("", "knowledge")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	library := knowledge.New(dir)
	defer library.Close()

	ctx := context.Background()
	if _, err := library.Add(ctx, "animals", "testdata/dormice.jsonl"); err != nil {
		fmt.Println(err)
	}
	hits, err := library.Search(ctx, "animals", "how long do they sleep?", 1)
	if err != nil {
		fmt.Println(err)
	}
	fmt.Println(knowledge.Format(hits))
	// Output:
	// [Retrieved 1] id=2 qtype=habits
	// Question: How long does a dormouse sleep?
	// Answer: It hibernates for six months or more, from October to May.
}
