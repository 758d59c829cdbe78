package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/tools/knowledge"
)

// The records imitate a medical FAQ: a few kinds of question about each of many topics, whose names
// share words, and answers of 130 words on average whose frequencies follow Zipf's law.
var (
	questionForms = []string{
		"What is (are) %s ?", "What are the treatments for %s ?", "What is the outlook for %s ?",
		"What are the symptoms of %s ?", "What research is being done for %s ?", "Who is at risk for %s ?",
	}
	topicKinds  = []string{"", "", "", " syndrome", " disease", " disorder"}
	commonWords = strings.Fields(`the of and to in a is or that with for are may be as by can on have disease
		symptoms from treatment an research which brain disorder at it disorders not this people some other
		also these syndrome cause children more most who such include risk being what done treatments outlook`)
)

// writeRecords writes the same records every time.
func writeRecords(path string, count int) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	out := bufio.NewWriter(file)
	random := rand.New(rand.NewPCG(1, 2))
	words := rand.NewZipf(random, 1.15, 3, 200_000)
	topic, topics := "", map[string]bool{}
	for i := range count {
		form := i % len(questionForms)
		if form == 0 {
			topic = newTopic(random, words, topics)
		}
		answer := []string{topic}
		for range int(100 * math.Exp(0.7*random.NormFloat64())) {
			answer = append(answer, word(words.Uint64()))
		}
		record := knowledge.Record{ID: fmt.Sprint(i), Question: fmt.Sprintf(questionForms[form], topic), Answer: strings.Join(answer, " ")}
		_ = json.NewEncoder(out).Encode(record) // Flush reports it.
	}
	return errors.Join(out.Flush(), file.Close())
}

// newTopic returns a name that has other words than each of those taken, and takes it.
func newTopic(random *rand.Rand, words *rand.Zipf, taken map[string]bool) string {
	for {
		name := make([]string, 2+random.IntN(2))
		for i := range name {
			name[i] = word(words.Uint64() + uint64(len(commonWords)))
		}
		slices.Sort(name)
		if topic := strings.Join(slices.Compact(name), " ") + topicKinds[random.IntN(len(topicKinds))]; !taken[topic] {
			taken[topic] = true
			return topic
		}
	}
}

// word returns the word of a rank in frequency. Rarer words are longer.
func word(rank uint64) string {
	if rank < uint64(len(commonWords)) {
		return commonWords[rank]
	}
	const consonants, vowels = "bdfghklmnprstvwz", "aiou"
	var letters []byte
	for ; rank > 0; rank /= 64 {
		letters = append(letters, consonants[rank%16], vowels[rank/16%4])
	}
	return string(letters) + "lix"
}
