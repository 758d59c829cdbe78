package local

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"strings"
)

// maxGGUFContext bounds memory: llama.cpp allocates the whole context as it loads.
const maxGGUFContext = 16384

// checkGGUF checks a GGUF model and its adapter, and sets its context length.
func (m *located) checkGGUF() error {
	model, err := readGGUF(m.Path)
	switch {
	case err != nil:
		return refusef("%s is not a GGUF file (%v): name one, or the folder of a Hugging Face model", m.Path, err)
	case model.isAdapter:
		return refusef("%s is an adapter: give it with --adapter-path, and its base as the model", m.Path)
	case m.LoadIn4Bit:
		return refusef("--load-in-4bit is for a Hugging Face folder, and a GGUF file has its own quantization: drop it")
	case m.TrustRemoteCode:
		return refusef("--trust-remote-code is for a Hugging Face folder, and a GGUF file has no code: drop it")
	}
	m.ContextLength = cmp.Or(m.ContextLength, min(cmp.Or(model.contextLength, maxGGUFContext), maxGGUFContext))
	if m.Adapter == "" {
		return nil
	}

	switch adapter, err := readGGUF(m.Adapter); {
	case !isFile(m.Adapter):
		return refusef("a GGUF model cannot take a PEFT folder such as %s: name the base's Hugging Face folder, "+
			"or convert the adapter with llama.cpp's convert_lora_to_gguf.py", m.Adapter)
	case err != nil || !adapter.isAdapter:
		return refusef("%s is not a GGUF LoRA: make one with llama.cpp's convert_lora_to_gguf.py", m.Adapter)
	case adapter.architecture != model.architecture:
		return refusef("the adapter %s is for a %s model, and %s is a %s: name its base", m.Adapter, adapter.architecture, m.Path, model.architecture)
	}
	return nil
}

type ggufHeader struct {
	architecture  string
	isAdapter     bool
	contextLength int
}

// readGGUF reads a file's metadata as far as the vocabulary, which is large and comes last.
func readGGUF(path string) (header ggufHeader, _ error) {
	file, err := os.Open(path)
	if err != nil {
		return header, err
	}
	defer file.Close()
	r := ggufReader{in: bufio.NewReader(file)}
	if magic := r.bytes(4); string(magic) != "GGUF" {
		return header, errors.New("it does not start as one")
	}
	r.bytes(4 + 8) // Skip the version, and the number of tensors.
	for n := r.number(8); n > 0 && r.err == nil; n-- {
		key := r.text()
		if strings.HasPrefix(key, "tokenizer.") {
			break
		}
		switch text, number := r.value(r.number(4)); key {
		case "general.architecture":
			header.architecture = text
		case "general.type":
			header.isAdapter = text == "adapter"
		case header.architecture + ".context_length":
			header.contextLength = int(min(number, 1<<30))
		}
	}
	return header, r.err
}

// A ggufReader keeps its first error, and then reads zeros.
type ggufReader struct {
	in  io.Reader
	err error
}

const ggufString, ggufArray = 8, 9

var (
	ggufSizes  = map[uint64]uint64{0: 1, 1: 1, 2: 2, 3: 2, 4: 4, 5: 4, 6: 4, 7: 1, 10: 8, 11: 8, 12: 8}
	errDamaged = errors.New("its header is damaged")
)

func (r *ggufReader) bytes(n uint64) []byte {
	if r.err != nil || n > 1<<20 {
		r.err = errDamaged
		return nil
	}
	data := make([]byte, n)
	if _, err := io.ReadFull(r.in, data); err != nil {
		r.err = errDamaged
	}
	return data
}

func (r *ggufReader) number(size uint64) uint64 {
	var word [8]byte
	copy(word[:], r.bytes(size))
	return binary.LittleEndian.Uint64(word[:])
}

func (r *ggufReader) text() string { return string(r.bytes(r.number(8))) }

// value reads a string or a number, and skips an array.
func (r *ggufReader) value(kind uint64) (string, uint64) {
	switch size, isNumber := ggufSizes[kind]; {
	case isNumber:
		return "", r.number(size)
	case kind == ggufString:
		return r.text(), 0
	case kind == ggufArray:
		item := r.number(4)
		for n := r.number(8); n > 0 && r.err == nil && item != ggufArray; n-- {
			r.value(item)
		}
	default:
		r.err = errDamaged
	}
	return "", 0
}
