# The set-up of LLM-in-Sandbox-RL (Cheng et al., arXiv 2601.16206), on 8 GPUs. It has not been run on any.
#
#   accelerate launch --use_fsdp --num_processes 8 --fsdp_state_dict_type FULL_STATE_DICT -m sandloop \
#     train instruct_pretrain -m local:Qwen/Qwen3-4B-Instruct-2507 --config examples/training/paper.yaml -o trained
#
# Add --mode plain for the LLM-RL control.

# From the paper.
max_steps: 150
generation_batch_size: 64 # 8 prompts of 8 rollouts.
num_generations: 8
learning_rate: 1.0e-6
scale_rewards: none # The leave-one-out baseline, up to a constant.
epsilon_high: 0.28
beta: 0.0 # No KL term.
max_completion_length: 65536 # One reply.
vllm_max_model_length: 65536 # One conversation.
lora: false

# Our choices.
temperature: 1.0
per_device_train_batch_size: 1
use_vllm: true
vllm_mode: colocate
vllm_gpu_memory_utilization: 0.4
vllm_importance_sampling_mode: token_truncate # A ratio over a whole long episode would mask nearly all of them.
save_steps: 10
