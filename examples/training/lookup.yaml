# For SmolLM2-135M on a CPU: benchmarks/train_learning.py uses it.
generation_batch_size: 16
num_generations: 8
learning_rate: 3.0e-4
temperature: 0.8
save_steps: 5
activation_checkpointing: false
