// Package chaos holds only tests. They kill dormouse's processes, fill its disk and lock its store
// while agents work, and then check that nothing ran twice and nothing was lost.
// docs/durability.md has the method and the results.
package chaos
