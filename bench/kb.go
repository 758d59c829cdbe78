package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/dormouse/dormouse/bench/internal/harness"
	"github.com/dormouse/dormouse/internal/text/records"
	"github.com/dormouse/dormouse/tools/knowledge"
)

// Each record of a small base is looked for, and a sample of a large one.
const smallBase, sampleSize = 2000, 500

var (
	kbFile    = flag.String("kb-file", "", "kb: a JSONL or CSV knowledge file with ids, in place of generated records")
	kbRecords = flag.Int("kb-records", 100_000, "kb: how many records to generate")
)

// measureKB indexes a file once, in this process, and then looks for its records.
func measureKB(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "dormouse-kb")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	path := *kbFile
	if path == "" {
		path = filepath.Join(dir, "generated.jsonl")
		if err := writeRecords(path, *kbRecords); err != nil {
			return err
		}
	}
	library := knowledge.New(dir)
	defer library.Close()

	began, used := time.Now(), cpuTime()
	added, err := library.Add(ctx, knowledge.Default, path)
	if err != nil {
		return err
	}
	harness.Samples{time.Since(began).Seconds()}.Report(fmt.Sprintf("kb, indexing %d records", added.Total), "s", 60)
	harness.Samples{(cpuTime() - used).Seconds()}.Report("  CPU time", "s", 0)
	bases, err := library.List(ctx)
	if err != nil {
		return err
	}
	harness.Samples{float64(bases[0].Bytes) / 1e6}.Report("  on disk", "MB", 0)

	target := 50.0
	if added.Total <= smallBase {
		target = 10
	}
	ways, err := readQueries(path)
	for _, way := range ways {
		err = errors.Join(err, way.measure(ctx, library, target))
	}
	return err
}

// lookups are queries of one kind, each with the id of the record that it should find.
type lookups struct {
	kind         string
	queries, ids []string
}

func (l *lookups) add(query, id string) {
	if query != "" {
		l.queries, l.ids = append(l.queries, query), append(l.ids, id)
	}
}

func (l *lookups) measure(ctx context.Context, library *knowledge.Library, target float64) error {
	if len(l.queries) == 0 {
		return nil
	}
	var took, cpu harness.Samples
	found := 0
	for i, query := range l.queries {
		began, used := time.Now(), cpuTime()
		hits, err := library.Search(ctx, knowledge.Default, query, 3)
		if err != nil {
			return err
		}
		took.Add(time.Since(began))
		cpu.Add(cpuTime() - used)
		if slices.ContainsFunc(hits, func(hit knowledge.Hit) bool { return hit.ID == l.ids[i] }) {
			found++
		}
	}
	slices.Sort(cpu)
	took.Report("kb, a search by "+l.kind, "ms", target)
	fmt.Printf("  CPU time %.2f ms, 99%% within %.2f; the record is in the top 3 for %.1f%% of %d\n",
		cpu.Median(), cpu[len(cpu)*99/100], 100*float64(found)/float64(len(took)), len(took))
	return nil
}

var wordPattern = regexp.MustCompile(`[\pL\pN]+`)

// readQueries makes queries for records spread evenly through the file.
func readQueries(path string) ([]*lookups, error) {
	file, err := records.Open(path, records.Options{})
	if err != nil {
		return nil, err
	}
	defer file.Close()
	type record struct {
		ID                     json.RawMessage
		Question, Answer, Text string
	}
	var all []record
	for row, err := range file.All() {
		var r record
		if err := errors.Join(err, row.Err, json.Unmarshal(row.JSON, &r)); err != nil {
			return nil, err
		}
		all = append(all, r)
	}
	questions, answers := &lookups{kind: "its own question"}, &lookups{kind: "8 words in its answer alone"}
	count := len(all)
	if count > smallBase {
		count = sampleSize
	}
	for i := range count {
		r := all[i*len(all)/count]
		id, asked := strings.Trim(string(r.ID), `"`), wordPattern.FindAllString(strings.ToLower(r.Question), -1)
		words := wordPattern.FindAllString(strings.ToLower(r.Answer+" "+r.Text), -1)
		words = slices.DeleteFunc(words, func(word string) bool { return slices.Contains(asked, word) })
		words = words[len(words)/2:]
		questions.add(r.Question, id)
		answers.add(strings.Join(words[:min(len(words), 8)], " "), id)
	}
	return []*lookups{questions, answers}, nil
}

// cpuTime is what this process has used, which a busy machine changes less than the clock.
func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // It fails only for bad arguments.
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
