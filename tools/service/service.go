// Package service describes an HTTP service that an agent may call without being trusted with its keys.
// It holds only the settings: the worker makes the requests.
package service

import "time"

// Service says how to reach one HTTP service, and what may be asked of it.
type Service struct {
	// BaseURL is where every request goes: to its scheme, host and port, and under its path. Its
	// query goes with each request, and its userinfo as basic authentication.
	BaseURL string
	// Methods are those allowed, of GET, HEAD, POST, PUT, PATCH and DELETE, in any letter case. The
	// default is GET alone.
	Methods []string
	// Headers go with each request. A caller can neither see them nor add to them. In a value, ${context.KEY}
	// stands for that key of the turn's context, and no request is sent without it.
	Headers map[string]string
	// Description tells the model what the service is for, and which paths it has.
	Description string
	// Timeout bounds one call, with its redirects. The default is 30 seconds.
	Timeout time.Duration
}
