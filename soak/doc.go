// Package soak tests what shows only with age. It has a process to itself, so that it can weigh the heap.
package soak
