//go:build linux && (amd64 || arm64)

package kernel

import (
	"encoding/binary"
	"fmt"
	"math"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// A verdict is what seccomp does with a system call.
type verdict uint32

const (
	allow verdict = unix.SECCOMP_RET_ALLOW
	refer verdict = unix.SECCOMP_RET_USER_NOTIF // to kernel/warden.py
)

func fail(errno unix.Errno) verdict { return verdict(unix.SECCOMP_RET_ERRNO | errno) }

// A match holds when some bits of an argument have a value. It sees the low 32 bits, which is all
// that Linux reads of each argument matched here.
type match struct {
	arg, mask, value uint32
}

func is(arg, value uint32) match { return match{arg, math.MaxUint32, value} }
func has(arg, bits uint32) match { return match{arg, bits, bits} }

// Offsets in struct seccomp_data.
const offsetCall, offsetArch, offsetArgs = 0, 4, 16

// A program is a list of rules. The first that fits a call decides it, and one that none fits is allowed.
type program []bpf.Instruction

// newProgram refuses the calls of another processor, and those numbered above last, x32's among them.
func newProgram(last uint32) program {
	return program{
		bpf.LoadAbsolute{Off: offsetArch, Size: 4},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: auditArch, SkipTrue: 1},
		bpf.RetConstant{Val: unix.SECCOMP_RET_KILL_PROCESS},
		bpf.LoadAbsolute{Off: offsetCall, Size: 4},
		bpf.JumpIf{Cond: bpf.JumpGreaterThan, Val: last, SkipFalse: 1},
		bpf.RetConstant{Val: uint32(fail(unix.ENOSYS))},
	}
}

// rule decides a call whose arguments meet every match. Between rules, the register holds the call's number.
func (p *program) rule(v verdict, call uint32, matches ...match) {
	body := program{bpf.RetConstant{Val: uint32(v)}}
	for _, m := range matches {
		body = append(program{
			bpf.LoadAbsolute{Off: offsetArgs + 8*m.arg, Size: 4},
			bpf.ALUOpConstant{Op: bpf.ALUOpAnd, Val: m.mask},
			bpf.JumpIf{Cond: bpf.JumpEqual, Val: m.value, SkipFalse: uint8(len(body))},
		}, body...)
	}
	if len(matches) > 0 {
		body = append(body, bpf.LoadAbsolute{Off: offsetCall, Size: 4})
	}
	*p = append(append(*p, bpf.JumpIf{Cond: bpf.JumpEqual, Val: call, SkipFalse: uint8(len(body))}), body...)
}

func (p *program) each(v verdict, calls ...uint32) {
	for _, call := range calls {
		p.rule(v, call)
	}
}

func (p *program) assemble() ([]byte, error) {
	raw, err := bpf.Assemble(append(*p, bpf.RetConstant{Val: uint32(allow)}))
	if err != nil {
		return nil, fmt.Errorf("assemble the seccomp filter: %w", err)
	}
	return binary.Append(nil, binary.NativeEndian, raw)
}
