package cli

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"

	"github.com/chatprocessor/chat-processor/internal/config"
)

const defaultConfigFile = "processor.yaml"

// configPath is empty when there is no configuration file.
func (a *app) configPath() string {
	if path := cmp.Or(a.configFile, os.Getenv("PROCESSOR_CONFIG")); path != "" {
		return path
	}
	if _, err := os.Lstat(defaultConfigFile); errors.Is(err, fs.ErrNotExist) {
		return ""
	}
	return defaultConfigFile
}

// loadConfig is for commands that call models. Its errors exit 2.
func (a *app) loadConfig() (*config.Config, error) { return a.load(config.Options{}) }

// loadClientConfig is for commands that only talk to Kafka: they need neither a
// file nor the models' secrets. Its errors exit 2.
func (a *app) loadClientConfig() (*config.Config, error) {
	return a.load(config.Options{Lenient: true})
}

func (a *app) load(opts config.Options) (cfg *config.Config, err error) {
	opts.Overrides = a.overrides()
	if path := a.configPath(); path != "" {
		cfg, err = config.Load(path, opts)
	} else {
		cfg, err = config.Parse("the configuration", nil, opts)
	}
	if err != nil {
		return nil, &usageError{err}
	}
	if cfg.Kafka.SASL != nil {
		cfg.Kafka.SASL.AWSCredentials = awsCredentialChain()
	}
	return cfg, nil
}

func (a *app) overrides() map[string]string {
	return map[string]string{"kafka.brokers": a.brokers, "kafka.group": a.group, "state.dir": a.stateDir, "admin.listen": a.adminListen}
}

// awsCredentialChain does nothing until a login asks for credentials.
func awsCredentialChain() func(context.Context) (config.AWSCredentials, error) {
	chain := sync.OnceValues(func() (aws.Config, error) { return awsconfig.LoadDefaultConfig(context.Background()) })
	return func(ctx context.Context) (config.AWSCredentials, error) {
		sdk, err := chain()
		if err != nil {
			return config.AWSCredentials{}, err
		}
		found, err := sdk.Credentials.Retrieve(ctx)
		return config.AWSCredentials{AccessKeyID: found.AccessKeyID, SecretAccessKey: found.SecretAccessKey, SessionToken: found.SessionToken}, err
	}
}
