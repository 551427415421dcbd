# The program saves and stops on SIGUSR1, which Slurm sends to this shell ahead of the time limit.
"${program[@]}" &
child=$!
trap 'signalled=yes time_is_up=yes; kill -USR1 "$child"' USR1
trap 'signalled=yes; kill -TERM "$child"' TERM

# A signal ends `wait` early, while the program is still saving.
signalled=yes
while [ "$signalled" ]; do
  signalled=
  wait "$child"
  status=$?
done

if [ "${time_is_up:-}" ] && [ "$status" -eq $((128 + $(kill -l USR1))) ]; then
  echo "Requeueing, to go on from the checkpoint"
  scontrol requeue "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID"
fi
exit "$status"
