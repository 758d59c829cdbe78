//go:build linux && (amd64 || arm64)

package kernel

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"unsafe"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// systemABI returns the system's version of Landlock, if it has all that the sandbox needs.
func systemABI() (landlockABI, error) {
	abi, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	if errno != 0 {
		return 0, fmt.Errorf("this system has no Landlock (%w), which needs Linux 5.13 or later, with landlock in its lsm= list", errno)
	}
	action := refer
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_GET_ACTION_AVAIL, 0, uintptr(unsafe.Pointer(&action))); errno != 0 {
		return 0, fmt.Errorf("this system has no seccomp filters (%w)", errno)
	}
	return landlockABI(abi), nil
}

// The calls that the broker judges, by the names that it knows them by.
var (
	attributeCalls = map[uint32]string{
		unix.SYS_FCHMOD: "fchmod", unix.SYS_FCHMODAT: "fchmodat",
		unix.SYS_FCHOWN: "fchown", unix.SYS_FCHOWNAT: "fchownat", unix.SYS_UTIMENSAT: "utimensat",
	}
	inotifyCalls = append([]uint32{unix.SYS_INOTIFY_INIT1}, oldInotify...)
	// Each of these takes a process first.
	signalCalls = []uint32{unix.SYS_KILL, unix.SYS_TKILL, unix.SYS_TGKILL, unix.SYS_RT_SIGQUEUEINFO, unix.SYS_RT_TGSIGQUEUEINFO}
	tuningCalls = []uint32{
		unix.SYS_PRLIMIT64, unix.SYS_SCHED_SETAFFINITY, unix.SYS_SCHED_SETATTR, unix.SYS_SCHED_SETPARAM, unix.SYS_SCHED_SETSCHEDULER,
	}
)

// newFilter covers what Landlock leaves open at a version. A call that is newer than these rules
// seems not to exist, so that programs fall back on one that they cover.
func newFilter(abi landlockABI, network Network, ownLoopback bool) (filter, error) {
	p := newProgram(unix.SYS_SET_MEMPOLICY_HOME_NODE)
	p.guardSystem()
	p.guardFiles(abi)
	p.guardProcesses(abi)
	p.allowSockets(abi, network, ownLoopback)

	f := filter{Seccomp: unix.SYS_SECCOMP, Referred: map[uint32]string{
		unix.SYS_OPENAT: "openat", unix.SYS_FALLOCATE: "fallocate", unix.SYS_INOTIFY_ADD_WATCH: "inotify_add_watch",
		unix.SYS_SOCKET: "socket", unix.SYS_CONNECT: "connect", unix.SYS_BIND: "bind", unix.SYS_LISTEN: "listen",
	}}
	maps.Copy(f.Referred, attributeCalls)
	maps.Copy(f.Referred, oldAttributes)
	for _, call := range oldOpens {
		f.Referred[call] = "open"
	}
	for _, call := range inotifyCalls {
		f.Referred[call] = "inotify_init"
	}
	for _, call := range slices.Concat(signalCalls, tuningCalls) {
		f.Referred[call] = "process"
	}

	f.Flags = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER
	// No signal interrupts a call that the broker has taken up. The flag came with the same Linux as this version of Landlock.
	if abi >= abiRefer {
		f.Flags |= unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
	}

	var errs [3]error
	if !network.leadsOut() {
		f.WithoutBroker, errs[0] = p.assemble()
	}
	p.referSockets(network, ownLoopback)
	p.referAllocation()
	f.Program, errs[1] = p.assemble()
	p.referReads()
	f.ReferringReads, errs[2] = p.assemble()
	return f, errors.Join(errs[:]...)
}

// referAllocation lets the quota see a call that can fill a disk in an instant.
func (p *program) referAllocation() {
	p.rule(allow, unix.SYS_FALLOCATE, has(1, unix.FALLOC_FL_PUNCH_HOLE))
	p.rule(refer, unix.SYS_FALLOCATE)
}

// referReads refers each open that could be for reading a file of /proc. Not those of folders: a
// signal can interrupt a referred call, and neither a shell's glob nor os.listdir would try again.
func (p *program) referReads() {
	const mask = unix.O_ACCMODE | unix.O_CREAT | unix.O_PATH | unix.O_DIRECTORY
	p.rule(refer, unix.SYS_OPENAT, match{2, mask, unix.O_RDONLY})
	for _, open := range oldOpens {
		p.rule(refer, open, match{1, mask, unix.O_RDONLY})
	}
}

// guardSystem refuses the ways around the other rules, and what all of a user's processes share.
// What needs a capability needs no rule.
func (p *program) guardSystem() {
	// A filter cannot see what io_uring does, nor the arguments of clone3 and openat2.
	p.each(fail(unix.ENOSYS), unix.SYS_IO_URING_SETUP, unix.SYS_IO_URING_ENTER, unix.SYS_IO_URING_REGISTER, unix.SYS_CLONE3, unix.SYS_OPENAT2)
	p.each(fail(unix.ENOSYS), oldMissing...)
	p.rule(fail(unix.EPERM), unix.SYS_CLONE, has(0, unix.CLONE_NEWUSER))
	p.rule(fail(unix.EPERM), unix.SYS_SECCOMP, has(1, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER)) // a broker of the cell's own
	p.each(fail(unix.EPERM),
		unix.SYS_UNSHARE, unix.SYS_SETNS, unix.SYS_BPF, unix.SYS_PERF_EVENT_OPEN, unix.SYS_USERFAULTFD, unix.SYS_SYSLOG,
		unix.SYS_KEYCTL, unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY, unix.SYS_MQ_OPEN, unix.SYS_MQ_UNLINK,
		unix.SYS_SHMGET, unix.SYS_SHMAT, unix.SYS_SHMCTL, unix.SYS_MSGGET, unix.SYS_MSGSND, unix.SYS_MSGRCV, unix.SYS_MSGCTL,
		unix.SYS_SEMGET, unix.SYS_SEMOP, unix.SYS_SEMTIMEDOP, unix.SYS_SEMCTL,
	)
}

func (p *program) guardFiles(abi landlockABI) {
	p.each(refer, slices.Sorted(maps.Keys(attributeCalls))...)
	p.each(refer, slices.Sorted(maps.Keys(oldAttributes))...)
	p.each(fail(unix.EOPNOTSUPP), // as on a file system without them, which programs that copy files expect
		unix.SYS_SETXATTR, unix.SYS_LSETXATTR, unix.SYS_FSETXATTR, unix.SYS_REMOVEXATTR, unix.SYS_LREMOVEXATTR, unix.SYS_FREMOVEXATTR,
		unix.SYS_GETXATTR, unix.SYS_LGETXATTR, unix.SYS_FGETXATTR, unix.SYS_LISTXATTR, unix.SYS_LLISTXATTR, unix.SYS_FLISTXATTR)
	p.refuseSetID()

	// Landlock would let these watch any folder.
	p.each(refer, inotifyCalls...)
	p.rule(refer, unix.SYS_INOTIFY_ADD_WATCH)
	p.rule(fail(unix.ENOSYS), unix.SYS_FANOTIFY_INIT)

	// File systems' own requests, such as chattr's, change a file that is open only for reading.
	for _, family := range []uint32{'f', 'v', 'X', 0x94, 0xf5} {
		p.rule(fail(unix.ENOTTY), unix.SYS_IOCTL, match{1, 0xff00, family << 8})
	}
	p.rule(fail(unix.EPERM), unix.SYS_IOCTL, is(1, unix.TIOCSTI))
	p.rule(fail(unix.EPERM), unix.SYS_FCNTL, is(1, unix.F_SETLEASE)) // It stalls whoever opens the file next.

	if abi < abiTruncate {
		p.rule(fail(unix.EPERM), unix.SYS_TRUNCATE)
		for _, notWriting := range []uint32{unix.O_RDONLY, unix.O_ACCMODE} {
			const mask = unix.O_ACCMODE | unix.O_TRUNC
			p.rule(fail(unix.EACCES), unix.SYS_OPENAT, match{2, mask, notWriting | unix.O_TRUNC})
			for _, open := range oldOpens {
				p.rule(fail(unix.EACCES), open, match{1, mask, notWriting | unix.O_TRUNC})
			}
		}
	}
}

// refuseSetID keeps a new file from being born with the bits that the broker leaves out of a chmod.
func (p *program) refuseSetID() {
	for _, bit := range []uint32{unix.S_ISUID, unix.S_ISGID} {
		p.rule(fail(unix.EPERM), unix.SYS_MKNODAT, has(2, bit))
		for _, call := range oldMakers {
			p.rule(fail(unix.EPERM), call, has(1, bit))
		}
		for _, makes := range []uint32{unix.O_CREAT, unix.O_TMPFILE} {
			p.rule(fail(unix.EPERM), unix.SYS_OPENAT, has(2, makes), has(3, bit))
			for _, open := range oldOpens {
				p.rule(fail(unix.EPERM), open, has(1, makes), has(2, bit))
			}
		}
	}
}

func (p *program) guardProcesses(abi landlockABI) {
	p.each(fail(unix.EPERM), unix.SYS_PTRACE, unix.SYS_PROCESS_VM_READV, unix.SYS_PROCESS_VM_WRITEV,
		unix.SYS_PROCESS_MADVISE, unix.SYS_PROCESS_MRELEASE, unix.SYS_PIDFD_GETFD, unix.SYS_KCMP, unix.SYS_IOPRIO_SET)
	p.rule(allow, unix.SYS_SETPRIORITY, is(0, unix.PRIO_PROCESS), is(1, 0))
	p.rule(fail(unix.EPERM), unix.SYS_SETPRIORITY)

	aimed := tuningCalls
	if abi < abiScopes {
		aimed = slices.Concat(aimed, signalCalls)
		p.rule(fail(unix.ENOSYS), unix.SYS_PIDFD_SEND_SIGNAL)

		// A descriptor's owner gets its signals.
		const fioSetOwn = 0x8901
		p.rule(fail(unix.EPERM), unix.SYS_FCNTL, is(1, unix.F_SETOWN))
		p.rule(fail(unix.EPERM), unix.SYS_FCNTL, is(1, unix.F_SETOWN_EX))
		p.rule(fail(unix.EPERM), unix.SYS_IOCTL, is(1, fioSetOwn))
		p.rule(fail(unix.EPERM), unix.SYS_IOCTL, is(1, unix.SIOCSPGRP))
	}
	for _, call := range aimed {
		p.rule(allow, call, is(0, 0)) // the caller, or its own group
		p.rule(refer, call)
	}
}

// kind matches the type of a new socket, without SOCK_CLOEXEC and the like.
func kind(kind uint32) match { return match{1, 0xf, kind} }

var internet = []uint32{unix.AF_INET, unix.AF_INET6}

// plainSockets decides TCP or UDP alone, as Landlock does not govern MPTCP or SCTP.
func (p *program) plainSockets(v verdict, socketKind, protocol uint32) {
	for _, family := range internet {
		p.rule(v, unix.SYS_SOCKET, is(0, family), kind(socketKind), is(2, 0))
		p.rule(v, unix.SYS_SOCKET, is(0, family), kind(socketKind), is(2, protocol))
	}
}

// allowSockets allows those that need no broker.
func (p *program) allowSockets(abi landlockABI, network Network, ownLoopback bool) {
	// Not datagrams: one of such a pair can still send to any address.
	p.rule(allow, unix.SYS_SOCKETPAIR, is(0, unix.AF_UNIX), kind(unix.SOCK_STREAM))
	p.rule(allow, unix.SYS_SOCKETPAIR, is(0, unix.AF_UNIX), kind(unix.SOCK_SEQPACKET))
	if abi >= abiUnix {
		p.rule(allow, unix.SYS_SOCKET, is(0, unix.AF_UNIX), kind(unix.SOCK_STREAM))
	}
	if network == NetworkAll {
		for _, family := range internet {
			p.rule(allow, unix.SYS_SOCKET, is(0, family))
		}
	}
	if ownLoopback {
		p.plainSockets(allow, unix.SOCK_STREAM, unix.IPPROTO_TCP)
		p.plainSockets(allow, unix.SOCK_DGRAM, unix.IPPROTO_UDP)
		p.rule(allow, unix.SYS_SOCKET, is(0, unix.AF_NETLINK), is(2, unix.NETLINK_ROUTE)) // to list its addresses
	}
}

// referSockets gives python/broker_network.py the calls that it makes for a cell, or explains to the model.
func (p *program) referSockets(network Network, ownLoopback bool) {
	switch {
	case network.leadsOut():
		p.plainSockets(refer, unix.SOCK_STREAM, unix.IPPROTO_TCP) // unless a loopback has allowed them
		p.each(refer, unix.SYS_CONNECT, unix.SYS_BIND, unix.SYS_LISTEN)
		// A source route or a routing header would send packets by way of an address that nobody has judged.
		p.rule(fail(unix.EACCES), unix.SYS_SETSOCKOPT, is(1, unix.IPPROTO_IP), is(2, unix.IP_OPTIONS))
		p.rule(fail(unix.EACCES), unix.SYS_SETSOCKOPT, is(1, unix.IPPROTO_IPV6), is(2, unix.IPV6_RTHDR))
		p.rule(fail(unix.EACCES), unix.SYS_SETSOCKOPT, is(1, unix.IPPROTO_IPV6), is(2, unix.IPV6_2292PKTOPTIONS))
		// Fast Open would connect with no call of connect.
		p.rule(fail(unix.EACCES), unix.SYS_SENDTO, has(3, unix.MSG_FASTOPEN))
		p.rule(fail(unix.EACCES), unix.SYS_SENDMSG, has(2, unix.MSG_FASTOPEN))
		p.rule(fail(unix.EACCES), unix.SYS_SENDMMSG, has(3, unix.MSG_FASTOPEN))
	case ownLoopback:
		p.rule(refer, unix.SYS_CONNECT)
	case network == NetworkNone: // Not IPv6, which libraries try only to see whether there is any.
		p.rule(refer, unix.SYS_SOCKET, is(0, unix.AF_INET), kind(unix.SOCK_STREAM))
	}
}

// A verdict is what seccomp does with a system call.
type verdict uint32

const (
	allow verdict = unix.SECCOMP_RET_ALLOW
	refer verdict = unix.SECCOMP_RET_USER_NOTIF // to python/broker.py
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

// A program is a list of rules. The first that fits a call decides it, and one that none fits is allowed,
// unless it makes a socket.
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
	whole := slices.Clone(*p)
	whole.each(fail(unix.EACCES), unix.SYS_SOCKET, unix.SYS_SOCKETPAIR)
	raw, err := bpf.Assemble(append(whole, bpf.RetConstant{Val: uint32(allow)}))
	if err != nil {
		return nil, fmt.Errorf("assemble the seccomp filter: %w", err)
	}
	return binary.Append(nil, binary.NativeEndian, raw)
}
