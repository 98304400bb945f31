#!/usr/bin/env bash
# Runs a command beside a one-node Slurm cluster, which ends with it:
#
#     sudo apt-get install slurm-wlm munge iproute2
#     sudo env "PATH=$PATH" tests/slurm/cluster.sh pytest -n 0 tests/slurm
#
# The cluster has namespaces of its own, with no network but loopback, and touches no system configuration.
set -euo pipefail

if [[ ${1:-} != --inside ]]; then
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    unshare --net --uts --pid --fork --kill-child --mount-proc "$0" --inside "$scratch" "$@"
    exit
fi
scratch=$2
shift 2

hostname localhost
ip link set lo up
ip address add 127.0.0.2/8 dev lo  # with 127.0.0.1 alone, glibc resolves no name for Slurm
mkdir "$scratch/state" "$scratch/spool"
mungekey --create --keyfile "$scratch/munge.key"
munged --force --key-file "$scratch/munge.key" --socket "$scratch/munge.socket" --pid-file "$scratch/munge.pid" \
    --log-file "$scratch/munge.log" --seed-file "$scratch/munge.seed" 2>/dev/null

export SLURM_CONF=$scratch/slurm.conf FSLBENCH_TEST_SLURM=1
cat > "$SLURM_CONF" <<CONFIGURATION
ClusterName=fslbench
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$scratch/munge.socket,cred_expire=10
StateSaveLocation=$scratch/state
SlurmdSpoolDir=$scratch/spool
SlurmctldPidFile=$scratch/slurmctld.pid
SlurmdPidFile=$scratch/slurmd.pid
SlurmctldLogFile=$scratch/slurmctld.log
SlurmdLogFile=$scratch/slurmd.log
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
KillWait=2
ReturnToService=2
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2
PartitionName=main Nodes=localhost Default=YES State=UP
CONFIGURATION
slurmctld
slurmd
for _ in {1..60}; do
    if [[ $(sinfo --noheader --format=%T) == idle ]]; then
        "$@"
        exit
    fi
    sleep 0.5
done
tail "$scratch"/slurm*.log >&2
exit 1
