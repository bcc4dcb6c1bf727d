# Train, then film the new checkpoint in the same job.
command: python -u train.py --env-id CartPole-v1 --algo ppo --num-timesteps 128 --eval-freq 128
memory: 1
then:
  play: python evaluate.py --checkpoint {checkpoint} --episodes 1 --video
env: {SDL_VIDEODRIVER: dummy}
