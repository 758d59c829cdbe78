package kernel

// WithABI returns the sandbox as a system with an older Landlock would have it.
func (s Sandbox) WithABI(abi int) Sandbox {
	s.maxABI = landlockABI(abi)
	return s
}
