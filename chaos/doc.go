// Package chaos holds only tests. They kill dormouse's processes, fill its disk and lock its store
// while agents run cells, call tools, speak and start children, and then check that nothing ran twice
// and nothing was lost. docs/durability.md has the method and the results.
package chaos
