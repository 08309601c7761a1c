"""What reads the targets' series: the alerting and recording rules."""
