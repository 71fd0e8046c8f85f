package kafka

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

var (
	saslKeys              = []string{"sasl.username", "sasl.password", "sasl.mechanism", "sasl.mechanisms"}
	caKeys                = []string{"ssl.ca.location", "ssl.ca.pem"}
	clientCertificateKeys = []string{"ssl.certificate.location", "ssl.certificate.pem", "ssl.key.location", "ssl.key.pem", "ssl.key.password"}
	securityKeys          = slices.Concat(saslKeys, caKeys, clientCertificateKeys,
		[]string{"security.protocol", "ssl.endpoint.identification.algorithm", "enable.ssl.certificate.verification"})

	securityFamily = regexp.MustCompile(`(?i)^(enable\.)?(security|sasl|ssl)[._-][\w.-]*$`)
)

// IsSecurityKey reports whether a key is meant for SASL or TLS, misspelt or
// not. To ignore such a key could leave a connection in plain text.
func IsSecurityKey(key string) bool {
	return securityFamily.MatchString(key) || slices.ContainsFunc(securityKeys, func(knownKey string) bool {
		return levenshtein.ComputeDistance(key, knownKey) <= 2
	})
}

// security holds the SASL and TLS properties. Its errors name keys and never
// values: if a list of pairs is misaligned, any value may be a password.
type security map[string]string

func (s security) setProperty(key, value string) error {
	if !slices.Contains(securityKeys, key) {
		return fmt.Errorf("unknown Kafka security property %q; expected one of %s", key, strings.Join(securityKeys, ", "))
	}
	s[key] = value
	return nil
}

// readChoice returns the option that a key names, in any case. The first is the default.
func (s security) readChoice(key string, options ...string) (string, error) {
	value := cmp.Or(s[key], options[0])
	i := slices.IndexFunc(options, func(option string) bool { return strings.EqualFold(option, value) })
	if i < 0 {
		return "", fmt.Errorf("%s: expected one of %s", key, strings.Join(options, ", "))
	}
	return options[i], nil
}

func (s security) readProtocol() (string, error) {
	return s.readChoice("security.protocol", "PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
}

var protocolAddress = regexp.MustCompile(`^(\w+)://([^/]*)`)

// trimProtocol reduces a broker address of the form PROTOCOL://host:port[/path] to host:port.
// As in librdkafka, PROTOCOL must equal security.protocol: it does not select one.
func (s security) trimProtocol(address string) (string, error) {
	match := protocolAddress.FindStringSubmatch(address)
	if match == nil {
		return address, nil
	}
	protocol, err := s.readProtocol()
	if err == nil && !strings.EqualFold(match[1], protocol) {
		err = fmt.Errorf("the broker prefix %s:// does not match security.protocol %s", match[1], protocol)
	}
	return match[2], err
}

func (s security) buildOptions() (options []kgo.Opt, warnings []string, err error) {
	protocol, err := s.readProtocol()
	if err != nil {
		return nil, nil, err
	}
	useSASL, useTLS := strings.HasPrefix(protocol, "SASL"), strings.HasSuffix(protocol, "SSL")

	if useSASL {
		mechanism, err := s.newMechanism()
		if err != nil {
			return nil, nil, err
		}
		options = append(options, kgo.SASL(mechanism))
	} else if key := s.findSetKey(saslKeys); key != "" {
		return nil, nil, fmt.Errorf("%s would be unused with security.protocol %s; set that to SASL_SSL or SASL_PLAINTEXT", key, protocol)
	}

	if useTLS {
		dialer, err := s.newTLSDialer()
		if err != nil {
			return nil, nil, err
		}
		return append(options, kgo.Dialer(dialer.dial)), nil, nil
	}
	if key := s.findSetKey(slices.Concat(clientCertificateKeys, caKeys)); key != "" {
		unusedKey := fmt.Sprintf("%s would be unused with security.protocol %s; set that to SSL or SASL_SSL", key, protocol)
		// Sites keep one CA setting for all their clusters, and here plain text was set explicitly.
		if s["security.protocol"] != "" && s.findSetKey(clientCertificateKeys) == "" {
			return options, []string{unusedKey}, nil
		}
		return nil, nil, errors.New(unusedKey)
	}
	return options, nil, nil
}

func (s security) findSetKey(keys []string) string {
	for _, key := range keys {
		if s[key] != "" {
			return key
		}
	}
	return ""
}

func (s security) newMechanism() (sasl.Mechanism, error) {
	name, synonym := strings.ToUpper(s["sasl.mechanism"]), strings.ToUpper(s["sasl.mechanisms"])
	if name != "" && synonym != "" && name != synonym {
		return nil, errors.New("sasl.mechanism and its synonym sasl.mechanisms differ")
	}
	user, password := s["sasl.username"], s["sasl.password"]
	var mechanism sasl.Mechanism
	switch cmp.Or(name, synonym) {
	case "PLAIN":
		mechanism = plain.Auth{User: user, Pass: password}.AsMechanism()
	case "SCRAM-SHA-256":
		mechanism = scram.Auth{User: user, Pass: password}.AsSha256Mechanism()
	case "SCRAM-SHA-512":
		mechanism = scram.Auth{User: user, Pass: password}.AsSha512Mechanism()
	default:
		return nil, errors.New("sasl.mechanism: expected one of PLAIN, SCRAM-SHA-256, SCRAM-SHA-512")
	}
	if user == "" || password == "" {
		return nil, errors.New("SASL needs both sasl.username and sasl.password")
	}
	return mechanism, nil
}
