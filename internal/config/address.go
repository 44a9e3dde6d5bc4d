package config

import (
	"net"
	"net/url"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// No error in this file quotes a value: an address or a header may hold credentials.

func (v *value) url() string {
	text := v.word()
	if text == "" {
		return ""
	}
	address, err := url.Parse(text)
	if err != nil || (address.Scheme != "http" && address.Scheme != "https") || address.Hostname() == "" ||
		(address.Port() != "" && !isPort(address.Port(), 1)) || strings.Contains(text, " ") {
		v.fail("must be a URL that starts with http:// or https://, such as http://127.0.0.1:8000/v1")
	}
	return text
}

func (v *value) headers() map[string]string {
	seen := map[string]bool{}
	return v.userMap(func(name, text string) string {
		repeated := seen[strings.ToLower(name)]
		seen[strings.ToLower(name)] = true
		switch {
		case !httpguts.ValidHeaderFieldName(name):
			return "a header's name has only letters, digits and signs such as -, with no space or colon"
		case !httpguts.ValidHeaderFieldValue(text):
			return "a header's value cannot have a line break or a control character"
		case repeated:
			return "the header is given twice, in different letter case; remove one of them"
		}
		return ""
	})
}

func isPort(text string, least uint64) bool {
	port, err := strconv.ParseUint(text, 10, 16)
	return err == nil && port >= least
}

func isHostAndPort(address string, leastPort uint64) bool {
	host, port, err := net.SplitHostPort(address)
	return err == nil && isPort(port, leastPort) && !strings.ContainsAny(host, "/@;\"' \t\n")
}

func readBroker(v *value) string {
	address := v.word()
	if scheme, rest, found := strings.Cut(address, "://"); found {
		if !strings.EqualFold(scheme, "plaintext") {
			v.fail("a broker is host:port, with no scheme; set kafka.tls and kafka.sasl for a secured cluster")
		}
		address = rest
	}
	if !strings.Contains(address, ":") || strings.HasSuffix(address, "]") {
		address += ":9092"
	}
	if !isHostAndPort(address, 1) {
		v.fail("a broker is host:port, such as 127.0.0.1:9092, with commas between several")
	}
	return address
}

func readListen(v *value) string {
	address := v.textOr("127.0.0.1:9464")
	if strings.EqualFold(address, "off") || strings.EqualFold(address, "false") {
		return ""
	}
	if !isHostAndPort(address, 0) {
		v.fail(`must be host:port, such as 127.0.0.1:9464, or ":9464" for every interface, or off`)
	}
	return address
}
