package agent

import (
	"context"
	"encoding/json"

	"github.com/dormouse/dormouse/internal/agent/skill"
	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/store"
)

// maxSkillBytes is the most that one cell may show the model of skills. It has room for the longest one.
const maxSkillBytes = 2 * skill.MaxBytes

const skillsChanged = "\nThe skills have changed since your Python process began. If this one is new, you can open its files " +
	"only in a later cell, once none of your processes is running."

type skillArgs struct {
	Name string `json:"name"`
}

// readSkill answers runtime.skill with the skill's folder. The instructions go to the model by way of the ledger, as a
// note beside the cell's output, which would cut them.
func (h *callHandler) readSkill(ctx context.Context, request kernel.Call, args skillArgs) (json.RawMessage, error) {
	found, err := h.profile.Skills.Find(args.Name)
	if err != nil {
		return nil, refusef("runtime.skill: %.2000v", err)
	}
	instructions := found.Instructions()
	if h.bench.SkillsChanged(h.running.Kernel) {
		instructions += skillsChanged
	}
	size := len(instructions)
	for _, call := range h.running.Calls {
		shown := entryOf(call).Skill
		if shown == instructions {
			return encode(found.Folder), nil
		}
		size += len(shown)
	}
	if size > maxSkillBytes {
		return nil, refusef("runtime.skill: a cell may read %d KiB of skills: read only those that you need", maxSkillBytes>>10)
	}
	event := h.callEvent(request.Method, encode(args), store.Outcome{Status: string(store.CallCompleted), Output: encode(found.Folder)})
	return h.recordReply(ctx, request, ledgerEntry{Call: event, Skill: instructions, NoEffect: true}, found.Folder)
}
