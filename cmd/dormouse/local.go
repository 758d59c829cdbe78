package main

import (
	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/internal/app"
)

// localFlags name a local model, or add to the one that --model names.
type localFlags struct{ app.LocalFlags }

func (f *localFlags) bind(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.Path, "model-path", "", "a local model: a Hugging Face folder, a GGUF file or a hub id")
	flags.StringVar(&f.Adapter, "adapter-path", "", "its adapter: a PEFT folder or hub id, or a GGUF LoRA")
	flags.BoolVar(&f.BaseOnly, "base-only", false, "leave the adapter's weights out, and keep its tokenizer and chat template")
	flags.BoolVar(&f.LoadIn4Bit, "load-in-4bit", false, "quantize a local model as it loads; needs a CUDA GPU")
	flags.BoolVar(&f.TrustRemoteCode, "trust-remote-code", false, "run the Python code that comes with a local model")
}
