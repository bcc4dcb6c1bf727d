workflow:
  name: hs-osmo-624d3f3be3abc45f-w0
  timeout:
    exec_timeout: 4830s
    queue_timeout: 172800s
  resources:
    default:
      cpu: 1
      gpu: 0
      memory: 256Mi
      storage: 103Mi
  groups:
  - name: group0
    ignoreNonleadStatus: false
    tasks:
    - name: job0
      lead: true
      image: "example.org/lab/train:1"
      resource: default
      command: ["bash", "/tmp/htsweep/entry.sh"]
      args: ["job-98e944ceb74b29d0.sh", "/tmp/htsweep/jobs.txt", "0", "{{output}}", "{{input:0}}", "{{input:1}}", "{{input:2}}", "{{input:3}}"]
      environment: {}
      credentials: {}
      files:
      - path: /tmp/htsweep/entry.sh
        base64: true
        contents: "c2V0IC1lCmxhdW5jaGVyPSQxIGpvYnM9JDIgam9iPSQzIG91dHB1dD0kNApzaGlmdCA0CmNkICIkKG1rdGVtcCAtZCkiCmZvciBmb2xkZXIgaW4gIiRAIjsgZG8gbG4gLXMgIiRmb2xkZXIiLyogLjsgZG9uZQpsbiAtcyAiJG91dHB1dCIgb3V0CmV4ZWMgYmFzaCAiJGxhdW5jaGVyIiAiJGpvYnMiICIkam9iIgo="
      - path: /tmp/htsweep/jobs.txt
        base64: true
        contents: "L2hvbWUvdXNlci92ZW52L2Jpbi9weXRob24KeyJmb3JtYXQiOiA1LCAiZmlyc3Rfam9iIjogMCwgImJhdGNoIjogMSwgInN0YW1wIjogIjYyNGQzZjNiZTNhYmM0NWYiLCAidXNlciI6ICJyZXNlYXJjaGVyIiwgImZpbGVzIjogW1siam9iIiwgImpvYi05OGU5NDRjZWI3NGIyOWQwLnNoIl0sIFsid29ya2VyIiwgIndvcmtlci1hNmQzMDU2YmNhMWFiNjA3LnppcCJdLCBbImNvZGUiLCAiY29kZS0yMWY5ODY5MjExNTMyOTU0LnRhci5neiJdXSwgImxpbmtzIjogW10sICJpbXBvcnRzIjogW10sICJlbnZpcm9ubWVudF9ieXRlcyI6IDYxNDYwNSwgImVudiI6IHt9LCAic2VjcmV0X3ZhcmlhYmxlcyI6IFtdLCAic3RlcHMiOiBbeyJraW5kIjogInVucGFjayJ9XSwgIm91dHB1dHMiOiBudWxsLCAibWF4X291dHB1dHMiOiAxMDQ4NTc2MDAsICJtYXhfbG9nIjogODM4ODYwOCwgImxhcmdlIjogbnVsbCwgImdyYWNlIjogMzAsICJncmFjZV9pZl9zdG9wcGVkIjogNSwgInJvdXRlIjogIiIsICJqb2JfdGltZW91dCI6IDQyMDAuMCwgInJldHJpZXMiOiAwLCAic2NoZWR1bGVyX3JldHJpZXMiOiBmYWxzZSwgImNoZWNrcG9pbnRfZXZlcnkiOiAwLCAibWF4X2NoZWNrcG9pbnRzIjogMTAwMCwgInNjaGVkdWxlcl9jaGVja3BvaW50cyI6IGZhbHNlLCAic2lnbmFsc19hbGwiOiBmYWxzZSwgIm93bl9jZ3JvdXAiOiBmYWxzZX0KW3sicnVuIjogMCwgInNlZWQiOiAwLCAiYXJndiI6IFsicHl0aG9uIiwgIncucHkiLCAiLS1sciIsICIxIiwgIi0tc2VlZCIsICIwIiwgIi0tcnVuLWlkIiwgIjAiXSwgImNwdXMiOiAxLCAidGltZW91dCI6IDM2MDAuMCwgImlucHV0cyI6IHt9LCAiZmlsZXMiOiBbXSwgImxpbmtzIjogW10sICJ2YWx1ZXMiOiB7fSwgInN0ZXBzIjogW119XQo="
      inputs:
      - url: "s3://lab/runs/htsweep/files/job-98e944ceb74b29d0.sh/"
      - url: "s3://lab/runs/htsweep/files/worker-a6d3056bca1ab607.zip/"
      - url: "s3://lab/runs/htsweep/files/code-21f9869211532954.tar.gz/"
      - url: "s3://lab/runs/htsweep/batches/624d3f3be3abc45f/control/"
      outputs:
      - url: "s3://lab/runs/htsweep/batches/624d3f3be3abc45f/out/0/0/"
  - name: group1
    ignoreNonleadStatus: false
    tasks:
    - name: job1
      lead: true
      image: "example.org/lab/train:1"
      resource: default
      command: ["bash", "/tmp/htsweep/entry.sh"]
      args: ["job-98e944ceb74b29d0.sh", "/tmp/htsweep/jobs.txt", "1", "{{output}}", "{{input:0}}", "{{input:1}}", "{{input:2}}", "{{input:3}}"]
      environment: {}
      credentials: {}
      files:
      - path: /tmp/htsweep/entry.sh
        base64: true
        contents: "c2V0IC1lCmxhdW5jaGVyPSQxIGpvYnM9JDIgam9iPSQzIG91dHB1dD0kNApzaGlmdCA0CmNkICIkKG1rdGVtcCAtZCkiCmZvciBmb2xkZXIgaW4gIiRAIjsgZG8gbG4gLXMgIiRmb2xkZXIiLyogLjsgZG9uZQpsbiAtcyAiJG91dHB1dCIgb3V0CmV4ZWMgYmFzaCAiJGxhdW5jaGVyIiAiJGpvYnMiICIkam9iIgo="
      - path: /tmp/htsweep/jobs.txt
        base64: true
        contents: "L2hvbWUvdXNlci92ZW52L2Jpbi9weXRob24KeyJmb3JtYXQiOiA1LCAiZmlyc3Rfam9iIjogMSwgImJhdGNoIjogMSwgInN0YW1wIjogIjYyNGQzZjNiZTNhYmM0NWYiLCAidXNlciI6ICJyZXNlYXJjaGVyIiwgImZpbGVzIjogW1siam9iIiwgImpvYi05OGU5NDRjZWI3NGIyOWQwLnNoIl0sIFsid29ya2VyIiwgIndvcmtlci1hNmQzMDU2YmNhMWFiNjA3LnppcCJdLCBbImNvZGUiLCAiY29kZS0yMWY5ODY5MjExNTMyOTU0LnRhci5neiJdXSwgImxpbmtzIjogW10sICJpbXBvcnRzIjogW10sICJlbnZpcm9ubWVudF9ieXRlcyI6IDYxNDYwNSwgImVudiI6IHt9LCAic2VjcmV0X3ZhcmlhYmxlcyI6IFtdLCAic3RlcHMiOiBbeyJraW5kIjogInVucGFjayJ9XSwgIm91dHB1dHMiOiBudWxsLCAibWF4X291dHB1dHMiOiAxMDQ4NTc2MDAsICJtYXhfbG9nIjogODM4ODYwOCwgImxhcmdlIjogbnVsbCwgImdyYWNlIjogMzAsICJncmFjZV9pZl9zdG9wcGVkIjogNSwgInJvdXRlIjogIiIsICJqb2JfdGltZW91dCI6IDQyMDAuMCwgInJldHJpZXMiOiAwLCAic2NoZWR1bGVyX3JldHJpZXMiOiBmYWxzZSwgImNoZWNrcG9pbnRfZXZlcnkiOiAwLCAibWF4X2NoZWNrcG9pbnRzIjogMTAwMCwgInNjaGVkdWxlcl9jaGVja3BvaW50cyI6IGZhbHNlLCAic2lnbmFsc19hbGwiOiBmYWxzZSwgIm93bl9jZ3JvdXAiOiBmYWxzZX0KW3sicnVuIjogMSwgInNlZWQiOiAxLCAiYXJndiI6IFsicHl0aG9uIiwgIncucHkiLCAiLS1sciIsICIxIiwgIi0tc2VlZCIsICIxIiwgIi0tcnVuLWlkIiwgIjEiXSwgImNwdXMiOiAxLCAidGltZW91dCI6IDM2MDAuMCwgImlucHV0cyI6IHt9LCAiZmlsZXMiOiBbXSwgImxpbmtzIjogW10sICJ2YWx1ZXMiOiB7fSwgInN0ZXBzIjogW119XQo="
      inputs:
      - url: "s3://lab/runs/htsweep/files/job-98e944ceb74b29d0.sh/"
      - url: "s3://lab/runs/htsweep/files/worker-a6d3056bca1ab607.zip/"
      - url: "s3://lab/runs/htsweep/files/code-21f9869211532954.tar.gz/"
      - url: "s3://lab/runs/htsweep/batches/624d3f3be3abc45f/control/"
      outputs:
      - url: "s3://lab/runs/htsweep/batches/624d3f3be3abc45f/out/1/0/"
  - name: group2
    ignoreNonleadStatus: false
    tasks:
    - name: job2
      lead: true
      image: "example.org/lab/train:1"
      resource: default
      command: ["bash", "/tmp/htsweep/entry.sh"]
      args: ["job-98e944ceb74b29d0.sh", "/tmp/htsweep/jobs.txt", "2", "{{output}}", "{{input:0}}", "{{input:1}}", "{{input:2}}", "{{input:3}}"]
      environment: {}
      credentials: {}
      files:
      - path: /tmp/htsweep/entry.sh
        base64: true
        contents: "c2V0IC1lCmxhdW5jaGVyPSQxIGpvYnM9JDIgam9iPSQzIG91dHB1dD0kNApzaGlmdCA0CmNkICIkKG1rdGVtcCAtZCkiCmZvciBmb2xkZXIgaW4gIiRAIjsgZG8gbG4gLXMgIiRmb2xkZXIiLyogLjsgZG9uZQpsbiAtcyAiJG91dHB1dCIgb3V0CmV4ZWMgYmFzaCAiJGxhdW5jaGVyIiAiJGpvYnMiICIkam9iIgo="
      - path: /tmp/htsweep/jobs.txt
        base64: true
        contents: "L2hvbWUvdXNlci92ZW52L2Jpbi9weXRob24KeyJmb3JtYXQiOiA1LCAiZmlyc3Rfam9iIjogMiwgImJhdGNoIjogMSwgInN0YW1wIjogIjYyNGQzZjNiZTNhYmM0NWYiLCAidXNlciI6ICJyZXNlYXJjaGVyIiwgImZpbGVzIjogW1siam9iIiwgImpvYi05OGU5NDRjZWI3NGIyOWQwLnNoIl0sIFsid29ya2VyIiwgIndvcmtlci1hNmQzMDU2YmNhMWFiNjA3LnppcCJdLCBbImNvZGUiLCAiY29kZS0yMWY5ODY5MjExNTMyOTU0LnRhci5neiJdXSwgImxpbmtzIjogW10sICJpbXBvcnRzIjogW10sICJlbnZpcm9ubWVudF9ieXRlcyI6IDYxNDYwNSwgImVudiI6IHt9LCAic2VjcmV0X3ZhcmlhYmxlcyI6IFtdLCAic3RlcHMiOiBbeyJraW5kIjogInVucGFjayJ9XSwgIm91dHB1dHMiOiBudWxsLCAibWF4X291dHB1dHMiOiAxMDQ4NTc2MDAsICJtYXhfbG9nIjogODM4ODYwOCwgImxhcmdlIjogbnVsbCwgImdyYWNlIjogMzAsICJncmFjZV9pZl9zdG9wcGVkIjogNSwgInJvdXRlIjogIiIsICJqb2JfdGltZW91dCI6IDQyMDAuMCwgInJldHJpZXMiOiAwLCAic2NoZWR1bGVyX3JldHJpZXMiOiBmYWxzZSwgImNoZWNrcG9pbnRfZXZlcnkiOiAwLCAibWF4X2NoZWNrcG9pbnRzIjogMTAwMCwgInNjaGVkdWxlcl9jaGVja3BvaW50cyI6IGZhbHNlLCAic2lnbmFsc19hbGwiOiBmYWxzZSwgIm93bl9jZ3JvdXAiOiBmYWxzZX0KW3sicnVuIjogMiwgInNlZWQiOiAwLCAiYXJndiI6IFsicHl0aG9uIiwgIncucHkiLCAiLS1sciIsICIyIiwgIi0tc2VlZCIsICIwIiwgIi0tcnVuLWlkIiwgIjIiXSwgImNwdXMiOiAxLCAidGltZW91dCI6IDM2MDAuMCwgImlucHV0cyI6IHt9LCAiZmlsZXMiOiBbXSwgImxpbmtzIjogW10sICJ2YWx1ZXMiOiB7fSwgInN0ZXBzIjogW119XQo="
      inputs:
      - url: "s3://lab/runs/htsweep/files/job-98e944ceb74b29d0.sh/"
      - url: "s3://lab/runs/htsweep/files/worker-a6d3056bca1ab607.zip/"
      - url: "s3://lab/runs/htsweep/files/code-21f9869211532954.tar.gz/"
      - url: "s3://lab/runs/htsweep/batches/624d3f3be3abc45f/control/"
      outputs:
      - url: "s3://lab/runs/htsweep/batches/624d3f3be3abc45f/out/2/0/"
  - name: group3
    ignoreNonleadStatus: false
    tasks:
    - name: job3
      lead: true
      image: "example.org/lab/train:1"
      resource: default
      command: ["bash", "/tmp/htsweep/entry.sh"]
      args: ["job-98e944ceb74b29d0.sh", "/tmp/htsweep/jobs.txt", "3", "{{output}}", "{{input:0}}", "{{input:1}}", "{{input:2}}", "{{input:3}}"]
      environment: {}
      credentials: {}
      files:
      - path: /tmp/htsweep/entry.sh
        base64: true
        contents: "c2V0IC1lCmxhdW5jaGVyPSQxIGpvYnM9JDIgam9iPSQzIG91dHB1dD0kNApzaGlmdCA0CmNkICIkKG1rdGVtcCAtZCkiCmZvciBmb2xkZXIgaW4gIiRAIjsgZG8gbG4gLXMgIiRmb2xkZXIiLyogLjsgZG9uZQpsbiAtcyAiJG91dHB1dCIgb3V0CmV4ZWMgYmFzaCAiJGxhdW5jaGVyIiAiJGpvYnMiICIkam9iIgo="
      - path: /tmp/htsweep/jobs.txt
        base64: true
        contents: "L2hvbWUvdXNlci92ZW52L2Jpbi9weXRob24KeyJmb3JtYXQiOiA1LCAiZmlyc3Rfam9iIjogMywgImJhdGNoIjogMSwgInN0YW1wIjogIjYyNGQzZjNiZTNhYmM0NWYiLCAidXNlciI6ICJyZXNlYXJjaGVyIiwgImZpbGVzIjogW1siam9iIiwgImpvYi05OGU5NDRjZWI3NGIyOWQwLnNoIl0sIFsid29ya2VyIiwgIndvcmtlci1hNmQzMDU2YmNhMWFiNjA3LnppcCJdLCBbImNvZGUiLCAiY29kZS0yMWY5ODY5MjExNTMyOTU0LnRhci5neiJdXSwgImxpbmtzIjogW10sICJpbXBvcnRzIjogW10sICJlbnZpcm9ubWVudF9ieXRlcyI6IDYxNDYwNSwgImVudiI6IHt9LCAic2VjcmV0X3ZhcmlhYmxlcyI6IFtdLCAic3RlcHMiOiBbeyJraW5kIjogInVucGFjayJ9XSwgIm91dHB1dHMiOiBudWxsLCAibWF4X291dHB1dHMiOiAxMDQ4NTc2MDAsICJtYXhfbG9nIjogODM4ODYwOCwgImxhcmdlIjogbnVsbCwgImdyYWNlIjogMzAsICJncmFjZV9pZl9zdG9wcGVkIjogNSwgInJvdXRlIjogIiIsICJqb2JfdGltZW91dCI6IDQyMDAuMCwgInJldHJpZXMiOiAwLCAic2NoZWR1bGVyX3JldHJpZXMiOiBmYWxzZSwgImNoZWNrcG9pbnRfZXZlcnkiOiAwLCAibWF4X2NoZWNrcG9pbnRzIjogMTAwMCwgInNjaGVkdWxlcl9jaGVja3BvaW50cyI6IGZhbHNlLCAic2lnbmFsc19hbGwiOiBmYWxzZSwgIm93bl9jZ3JvdXAiOiBmYWxzZX0KW3sicnVuIjogMywgInNlZWQiOiAxLCAiYXJndiI6IFsicHl0aG9uIiwgIncucHkiLCAiLS1sciIsICIyIiwgIi0tc2VlZCIsICIxIiwgIi0tcnVuLWlkIiwgIjMiXSwgImNwdXMiOiAxLCAidGltZW91dCI6IDM2MDAuMCwgImlucHV0cyI6IHt9LCAiZmlsZXMiOiBbXSwgImxpbmtzIjogW10sICJ2YWx1ZXMiOiB7fSwgInN0ZXBzIjogW119XQo="
      inputs:
      - url: "s3://lab/runs/htsweep/files/job-98e944ceb74b29d0.sh/"
      - url: "s3://lab/runs/htsweep/files/worker-a6d3056bca1ab607.zip/"
      - url: "s3://lab/runs/htsweep/files/code-21f9869211532954.tar.gz/"
      - url: "s3://lab/runs/htsweep/batches/624d3f3be3abc45f/control/"
      outputs:
      - url: "s3://lab/runs/htsweep/batches/624d3f3be3abc45f/out/3/0/"
