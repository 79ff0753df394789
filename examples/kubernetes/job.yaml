# A PyTorch job on two AWS p5 nodes, in the image of the Dockerfile beside this file. For other nodes, change
# the resources and WEFT_REQUIRE. This has not run on a real cluster.
apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  clusterIP: None
  # The ranks must find each other whatever the probe says.
  publishNotReadyAddresses: true
  selector:
    app: train
  ports:
    - name: metrics
      port: 9100
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    metadata:
      labels:
        app: train
    spec:
      subdomain: train
      restartPolicy: Never
      volumes:
        # With a ReadWriteMany claim instead, `weft status` sees all ranks, and traces outlive the pod.
        - name: metrics
          emptyDir: {}
        - name: shm
          emptyDir:
            medium: Memory
      initContainers:
        # Serves the counters to Prometheus. As a sidecar (Kubernetes 1.29), it ends when the job does.
        - name: metrics
          restartPolicy: Always
          image: prom/node-exporter:v1.8.2
          args:
            - --collector.disable-defaults
            - --collector.textfile
            - --collector.textfile.directory=/metrics
          ports:
            - name: metrics
              containerPort: 9100
          volumeMounts:
            - name: metrics
              mountPath: /metrics
              readOnly: true
      containers:
        - name: train
          image: train-weft
          # The full check, with GPUDirect, comes once before the job.
          command:
            - sh
            - -c
            - >-
              weft doctor && exec torchrun --nnodes 2 --nproc-per-node gpu
              --node-rank "$JOB_COMPLETION_INDEX" --master-addr train-0.train --master-port 29500 train.py
          env:
            - name: WEFT_REQUIRE
              value: provider=efa,nics=32,gdr
            - name: WEFT_METRICS_DIR
              value: /metrics
          # The probe opens each NIC beside the running job, so it comes seldom, and keeps off the GPUs.
          readinessProbe:
            exec:
              command: [env, WEFT_DISABLE_GDR=1, "WEFT_REQUIRE=provider=efa,nics=32", weft, doctor]
            periodSeconds: 120
            timeoutSeconds: 60
            failureThreshold: 2
          securityContext:
            capabilities:
              add: [IPC_LOCK]
          resources:
            limits:
              nvidia.com/gpu: 8
              vpc.amazonaws.com/efa: 32
          volumeMounts:
            - name: metrics
              mountPath: /metrics
            - name: shm
              mountPath: /dev/shm
