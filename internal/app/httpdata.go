package app

import (
	"context"
	"time"

	"github.com/dormouse/dormouse/internal/app/backend"
	"github.com/dormouse/dormouse/internal/data/retention"
	"github.com/dormouse/dormouse/internal/server"
	"github.com/dormouse/dormouse/starter"
)

// httpData gives the HTTP API what the commands use, on the process's own connection.
func (p *process) httpData() server.Data {
	return server.Data{
		Store:    p.conn.Store,
		Sessions: p.conn.Sessions(),
		Folders:  p.Folders(p.conn),
		Info: func() server.Info {
			return server.Info{Version: p.Version, Namespace: p.conn.Namespace, TaskQueue: p.conn.TaskQueue, TemporalUIURL: p.TemporalUIURL, ConfigError: p.configError()}
		},
		Why: func(why starter.Explanation) string {
			return p.Why(why, p.conn.WorkerCommand(why.TaskQueue), time.Now())
		},
		RemoveSession: p.remover(removeSession),
		RemoveRun:     p.remover(retention.Deleter.RemoveRun),
	}
}

// removeSession first makes room, if the disk is too full to record a deletion.
func removeSession(d retention.Deleter, ctx context.Context, name string) error { //nolint:revive // It has the shape of a method.
	if retention.TooFullToRemove(d.DataDir) {
		if err := d.RemoveFolders(ctx, name); err != nil {
			return err
		}
	}
	return d.RemoveSession(ctx, name)
}

// remover gives a deletion the guards of [App.Remove], in a process that has Temporal and the store at hand.
func (p *process) remover(remove func(retention.Deleter, context.Context, string) error) func(context.Context, string) error {
	return func(ctx context.Context, name string) error {
		return p.WithDiskReserve(func() error {
			if err := p.guardStore(ctx, p.conn, 0); err != nil {
				return err
			}
			if err := remove(p.Deleter(p.conn), ctx, name); err != nil {
				return err
			}
			if err := backend.Shrink(ctx, p.conn.Store); err != nil {
				p.Logger.Warn("the store keeps its room until `dormouse prune` gives it back to the disk", "error", err)
			}
			return nil
		})
	}
}
