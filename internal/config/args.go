package config

import (
	"regexp"
	"strings"

	"nxwriter/internal/kafka"
)

var (
	brokerArgument = regexp.MustCompile(`^((\w+://)?[\w.:\[\]-]+:\d{3,5},?)+$`)
	fileArgument   = regexp.MustCompile(`\.(json|nxs|hdf|hdf5|h5)$`)
)

// Args rewrites the flags that take several words in the ESS writer,
// "-X key value key value" and "--brokers a:9092 b:9092", into the one word
// for each value that pflag reads. A command's own arguments may follow them:
// a further broker is recognized by its port, and a further key by its syntax.
func Args(tokens []string) []string {
	out := make([]string, 0, len(tokens))
	for len(tokens) > 0 {
		token := tokens[0]
		if token == "--" {
			return append(out, tokens...)
		}
		tokens = tokens[1:]
		name, attachedValue, isAttached := strings.Cut(token, "=")
		var consume func([]string) (values, rest []string)
		switch name {
		case "-X", "--" + propertiesFlag:
			consume = consumeProperties
		case "--brokers", "--last-value-brokers":
			consume = consumeBrokers
		}
		if consume == nil || !isAttached && len(tokens) == 0 {
			out = append(out, token)
			continue
		}
		if isAttached {
			tokens = append([]string{attachedValue}, tokens...)
		}
		var values []string
		values, tokens = consume(tokens)
		for _, value := range values {
			out = append(out, name, value)
		}
	}
	return out
}

func consumeBrokers(tokens []string) (values, rest []string) {
	n := 1
	for n < len(tokens) && brokerArgument.MatchString(tokens[n]) {
		n++
	}
	return tokens[:n], tokens[n:]
}

func consumeProperties(tokens []string) (values, rest []string) {
	for len(tokens) > 0 && (len(values) == 0 || isPropertyArgument(tokens[0])) {
		pair := tokens[0]
		tokens = tokens[1:]
		// PEM text and passwords may begin with dashes, and pflag would quote them in its error.
		if !strings.Contains(pair, "=") && len(tokens) > 0 && (kafka.IsSecurityKey(pair) || !strings.HasPrefix(tokens[0], "--")) {
			pair, tokens = pair+"="+tokens[0], tokens[1:]
		}
		values = append(values, pair)
	}
	return values, tokens
}

func isPropertyArgument(token string) bool {
	key, _, _ := strings.Cut(token, "=")
	return (kafka.IsPropertyKey(key) || kafka.IsSecurityKey(key)) && !fileArgument.MatchString(key)
}
