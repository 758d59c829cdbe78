package testenv

import (
	"os"
	"path/filepath"
	"testing"
)

// A LocalModel is SmolLM2-135M-Instruct, and what it takes to run it.
type LocalModel struct {
	// Python has PyTorch, transformers and PEFT.
	Python string
	// Base is its Hugging Face folder, and GGUF the same at 8 bits.
	Base, GGUF string
	// Adapter is a LoRA that answers any question with "Squeak!".
	Adapter string
}

// FindLocalModel returns the model that .ci/install has set up, if it has.
func FindLocalModel() (LocalModel, bool) {
	python, dir := os.Getenv("DORMOUSE_TEST_TORCH_PYTHON"), os.Getenv("DORMOUSE_TEST_LOCAL_MODEL")
	return LocalModel{
		Python: python, Base: filepath.Join(dir, "base"), GGUF: filepath.Join(dir, "base.gguf"), Adapter: filepath.Join(dir, "adapter"),
	}, python != "" && dir != ""
}

// Local returns the model of [FindLocalModel], or calls [Missing].
func Local(t testing.TB) LocalModel {
	t.Helper()
	Setting(t, "DORMOUSE_TEST_TORCH_PYTHON", "Python with PyTorch")
	Setting(t, "DORMOUSE_TEST_LOCAL_MODEL", "small model")
	model, _ := FindLocalModel()
	return model
}
