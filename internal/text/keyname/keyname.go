// Package keyname compares the keys of files that people type, where one key has several spellings.
package keyname

import "strings"

var separators = strings.NewReplacer("-", "", "_", "", " ", "")

// Fold makes task-queue, TASK_QUEUE, "task queue" and taskQueue one key.
func Fold(key string) string { return separators.Replace(strings.ToLower(key)) }
