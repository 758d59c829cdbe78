package main

import (
	"context"
	"slices"
)

// A need is what a measure asks of a contender. Each sets up only that, so that no other measure pays for it.
type need string

const (
	toRun     need = "run"
	toSleep   need = "sleep"
	toWake    need = "wake"
	toStream  need = "stream"
	toRecover need = "recover"
	toChain   need = "chain"
	// toCompact is a run whose old steps become a summary.
	toCompact need = "compact"
)

// A contender is one way to run agents.
type contender struct {
	key, name string
	dialect   dialect
	can       []need
	start     func(context.Context, *heat) (runner, error)
}

// A runner is a contender that has been started.
type runner interface {
	// order does what peers/protocol.py says of the verb, and returns when that is done.
	order(ctx context.Context, verb, agent, prompt string) error
	// crash kills whatever runs agents and their Python, with SIGKILL, and starts it again.
	crash(ctx context.Context) error
	Close() error
}

var durable = []need{toRun, toSleep, toWake, toStream, toRecover}

var (
	floor      = &contender{"floor", "the floor", toolCalls, []need{toRun}, startFloor}
	dormouse   = &contender{"dormouse", "dormouse", cells, slices.Concat(durable, []need{toChain}), startDormouse}
	compacting = &contender{"compacting", "dormouse, compacting", cells, []need{toCompact}, startDormouse}
	langGraph  = &contender{"langgraph", "LangGraph", toolCalls, durable, peerScript("on_langgraph.py")}
	onEngine   = &contender{"engine", "Pydantic AI, our engine", toolCalls, durable, peerScript("on_temporal.py", (*heat).startEngine)}
	onStartDev = &contender{"start-dev", "Pydantic AI, start-dev", toolCalls, durable, peerScript("on_temporal.py", (*heat).startDev)}
	onDBOS     = &contender{"dbos", "Pydantic AI, DBOS", toolCalls, durable, peerScript("on_dbos.py")}

	contenders = []*contender{
		floor, dormouse, compacting, langGraph, onEngine, onStartDev, onDBOS,
		{"smolagents", "smolagents", codeTags, []need{toRun, toStream, toRecover}, peerScript("on_smolagents.py")},
		{"orchestrator", "llm-unified-orchestrator", toolCalls, []need{toChain}, peerScript("on_orchestrator.py", (*heat).startMongo)},
	}
)
