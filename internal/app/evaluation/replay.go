package evaluation

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"

	"github.com/dormouse/dormouse/internal/app"
	"github.com/dormouse/dormouse/internal/react"
	"github.com/dormouse/dormouse/internal/react/dataset"
	"github.com/dormouse/dormouse/internal/react/eval"
	"github.com/dormouse/dormouse/internal/text/outfile"
	"github.com/dormouse/dormouse/internal/text/plainjson"
	"github.com/dormouse/dormouse/tools/knowledge"
)

// Replays are all the records of a file, replayed and scored, as users get them in JSON.
type Replays struct {
	eval.Summary
	Lines []ReplayLine `json:"replays"`
}

// ReplayLine is one record's replay in a list of them.
type ReplayLine struct {
	ID json.RawMessage `json:"id"`
	dataset.Replay
}

// ReplayAll runs the built-in tools on each record's own actions. It needs no model and no engine. If the
// request's Out is a file, that gets the lines, after a copy is kept of anything else that it held.
func ReplayAll(ctx context.Context, a *app.App, req Request) (Replays, error) {
	records, err := readRecords(a, req)
	if err != nil {
		return Replays{}, err
	}
	lines, err := replay(ctx, a, req.Input.KB, records...)
	if err != nil {
		return Replays{}, err
	}
	scores := make([]eval.Score, len(records))
	for i, record := range records {
		scores[i] = eval.ScoreReplay(record, lines[i].Replay)
	}
	return Replays{eval.Summarise(scores), lines}, writeReplays(a, req.Out, lines)
}

// ReplayOne is [ReplayAll] for the record with an id. A bad row elsewhere in the file is no matter.
func ReplayOne(ctx context.Context, a *app.App, path, id, kb string) (dataset.Replay, error) {
	file, err := readFile(a, path, 0)
	if err != nil {
		return dataset.Replay{}, err
	}
	record, err := file.Find(id)
	if err != nil {
		return dataset.Replay{}, app.Invalid(err)
	}
	lines, err := replay(ctx, a, kb, record)
	if err != nil {
		return dataset.Replay{}, err
	}
	return lines[0].Replay, nil
}

func replay(ctx context.Context, a *app.App, kb string, records ...dataset.Record) (lines []ReplayLine, _ error) {
	base, err := a.PickKB(ctx, kb)
	if err != nil {
		return nil, err
	}
	err = a.WithKnowledge(func(library *knowledge.Library) error {
		tools := react.NewToolbox(library, base)
		for _, record := range records {
			lines = append(lines, ReplayLine{record.ID, record.Replay(ctx, tools)})
			if err := ctx.Err(); err != nil {
				return err
			}
		}
		return nil
	})
	return lines, err
}

func writeReplays(a *app.App, out outfile.Path, lines []ReplayLine) error {
	if !out.Named() {
		return nil
	}
	var text bytes.Buffer
	old, err := out.Contents()
	if err := errors.Join(err, plainjson.WriteLines(&text, lines)); err != nil {
		return err
	}
	if !bytes.HasPrefix(text.Bytes(), old) {
		aside, err := out.SetAside()
		if err != nil {
			return err
		}
		a.Notef("%s held other contents, which are now in %s", out, aside)
	}
	return out.Write(func(w io.Writer) error {
		_, err := text.WriteTo(w)
		return err
	})
}
