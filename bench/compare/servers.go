package main

import (
	"context"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"

	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/testsuite"

	"github.com/dormouse/dormouse/bench/internal/harness"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

func (h *heat) startRig(ctx context.Context, options testenv.Options) (*harness.Rig, error) {
	rig, err := harness.Start(ctx, h.model.baseURL(), options)
	if err != nil {
		return nil, err
	}
	h.atEnd(rig.Close)
	h.folders, h.temporal = append(h.folders, rig.DataDir), rig.Temporal
	h.env = append(h.env, "TEMPORAL_ADDRESS="+rig.Address)
	return rig, nil
}

func (h *heat) startEngine(ctx context.Context) error {
	_, err := h.startRig(ctx, testenv.Options{})
	return err
}

// startDev starts `temporal server start-dev` on a file, as in memory it is not durable.
func (h *heat) startDev(ctx context.Context) error {
	cli, err := exec.LookPath("temporal")
	if err != nil {
		return fmt.Errorf(`%w: run eval "$(.ci/install)"`, err)
	}
	server, err := testsuite.StartDevServer(ctx, testsuite.DevServerOptions{
		ExistingPath:  cli,
		DBFilename:    filepath.Join(h.folders[0], "temporal.db"),
		ClientOptions: &client.Options{Logger: testenv.Silent},
		Stdout:        io.Discard,
		Stderr:        io.Discard,
	})
	if err != nil {
		return err
	}
	h.atEnd(server.Stop)
	h.temporal, h.env = server.Client(), append(h.env, "TEMPORAL_ADDRESS="+server.FrontendHostPort())
	return nil
}

func (h *heat) startMongo(context.Context) error {
	mongo, err := testenv.StartMongo()
	if err != nil {
		return fmt.Errorf(`%w: run eval "$(.ci/install)"`, err)
	}
	h.atEnd(mongo.Close)
	h.env = append(h.env, "MONGO_URL="+mongo.URL)
	return nil
}
