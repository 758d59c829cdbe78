// Command answers counts a model's right answers to questions whose answer is a number: when it is
// simply asked, through dormouse run, and through the CodeAgent of smolagents.
//
//	go run ./bench/answers -url http://127.0.0.1:8080/v1 questions.jsonl
//	go run ./bench/answers -url http://127.0.0.1:8080/v1 -only dormouse -n 10 questions.jsonl
//
// The file holds records as dormouse react eval reads them. Each reply goes to standard output as a
// line of JSON. docs/performance.md has the figures and the method.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/dormouse/dormouse/internal/react/dataset"
)

var (
	baseURL = flag.String("url", "", "the base URL of a server that speaks Chat Completions")
	model   = flag.String("model", "small", "the model's name on that server")
	count   = flag.Int("n", 40, "how many of the file's first questions to ask")
	atOnce  = flag.Int("parallel", 1, "how many questions to ask at once")
	only    = flag.String("only", "alone,dormouse,smolagents", "the ways to ask, with commas between")
)

func main() {
	log.SetFlags(0)
	flag.Parse()
	if err := run(flag.Args()); err != nil {
		log.Fatal(err)
	}
}

func run(args []string) error {
	if len(args) != 1 || *baseURL == "" {
		return errors.New("give -url, and then one file of questions")
	}
	file, err := dataset.Read(args[0], *count, "")
	if err != nil {
		return err
	}
	if err := file.Check(); err != nil {
		return err
	}
	for _, record := range file.Records {
		if _, ok := lastNumber(record.Answer); !ok {
			return fmt.Errorf("the final answer of record %s holds no number", record.Name())
		}
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	for name := range strings.SplitSeq(*only, ",") {
		if err := measure(ctx, name, file.Records); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

// A reply is one line of the output.
type reply struct {
	Way      string `json:"way"`
	ID       string `json:"id"`
	Right    bool   `json:"right"`
	Expected string `json:"expected"`
	Said     string `json:"said"`
}

func measure(ctx context.Context, name string, questions []dataset.Record) error {
	open, ok := ways[name]
	if !ok {
		return errors.New("there is no such way: use alone, dormouse or smolagents")
	}
	way, err := open(ctx)
	if err != nil {
		return err
	}
	defer way.close()

	replies := make([]reply, len(questions))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(max(1, *atOnce))
	for i, question := range questions {
		group.Go(func() error {
			said, err := way.ask(ctx, question.Query)
			if err != nil {
				return fmt.Errorf("record %s: %w", question.Name(), err)
			}
			replies[i] = reply{name, question.Name(), endsOn(said, question.Answer), question.Answer, said}
			return json.NewEncoder(os.Stdout).Encode(replies[i])
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}

	var right, silent int
	for _, r := range replies {
		switch {
		case r.Right:
			right++
		case r.Said == "":
			silent++
		}
	}
	log.Printf("%s: %d of %d right, %d with nothing said", name, right, len(questions), silent)
	return nil
}

// endsOn reports whether the last number of a reply is the answer's. Every way is held to this rule.
func endsOn(said, answer string) bool {
	got, ok := lastNumber(said)
	want, _ := lastNumber(answer)
	return ok && got == want
}

var number = regexp.MustCompile(`(?:\B-)?\d[\d,]*(?:\.\d+)?`)

func lastNumber(text string) (float64, bool) {
	numbers := number.FindAllString(text, -1)
	if len(numbers) == 0 {
		return 0, false
	}
	value, err := strconv.ParseFloat(strings.ReplaceAll(numbers[len(numbers)-1], ",", ""), 64)
	return value, err == nil
}
