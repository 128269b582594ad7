apiVersion: batch/v1
kind: Job
metadata: {name: rsc}
spec:
  completionMode: Indexed
  completions: 2 # the number of nodes, here, in parallelism and in --num_machines
  parallelism: 2
  backoffLimit: 40 # when one Pod is pre-empted the others fail, and each of those counts
  template:
    spec:
      subdomain: rsc-train-nodes
      containers:
        - name: main
          command:
            - accelerate
            - launch
            - --config_file=launch/multi-node.yaml
            - --num_machines=2
            - --num_processes=2 # the GPUs of all the nodes
            - --machine_rank=$(JOB_COMPLETION_INDEX)
            - --main_process_ip=rsc-train-nodes-0.rsc-train-nodes
            - --main_process_port=29500
            - --module
            - rsc_dist.train
            - --recipe=/etc/rsc/recipe.yaml
          env: [{name: RSC_GPUS, value: "1"}] # the GPUs of one Pod, here and in the limit below
          resources:
            requests: {cpu: "8", memory: 32Gi}
            limits: {memory: 32Gi, nvidia.com/gpu: 1}
