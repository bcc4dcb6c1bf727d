workflow:
  name: hs-osmo-30dfab4fecae073a-w0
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
        contents: "L2hvbWUvdXNlci92ZW52L2Jpbi9weXRob24KeyJiYXRjaCI6IDEsICJrZXkiOiAiOTlmNGI5MGYwNzhjMDMxYiIsICJzcGF3biI6IGZhbHNlLCAidXNlciI6ICJyZXNlYXJjaGVyIiwgImZpbGVzIjogW1siam9iIiwgImpvYi05OGU5NDRjZWI3NGIyOWQwLnNoIl0sIFsid29ya2VyIiwgIndvcmtlci1hYzcyNTE5ZmM4NTFkZDAzLnppcCJdLCBbImNvZGUiLCAiY29kZS1iNzM1Y2ZiZGQzZTkwNjViLnRhci5neiJdXSwgImxpbmtzIjogW10sICJlbnZpcm9ubWVudF9ieXRlcyI6IDE5NjMyMCwgIm1heF9jaGVja3BvaW50cyI6IDEwMDAsICJzY2hlZHVsZXJfY2hlY2twb2ludHMiOiBmYWxzZSwgInNjaGVkdWxlcl9yZXRyaWVzIjogZmFsc2UsICJyZXRyaWVzIjogMCwgImNoZWNrcG9pbnRfZXZlcnkiOiAwLCAiZ3JhY2UiOiAzMCwgInNldHVwIjogW10sICJlbnYiOiB7fSwgImNoZWNrcG9pbnQiOiBbIiouemlwIiwgIioucHQiLCAiKi5wdGgiLCAiKi5ja3B0IiwgIiouc2FmZXRlbnNvcnMiXSwgIm5vZGVzIjogMSwgImpvYl90aW1lb3V0IjogNDIwMC4wLCAic2VjcmV0X3ZhcmlhYmxlcyI6IFtdLCAiZmlyc3Rfam9iIjogMH0KW3sicnVuIjogMCwgInNlZWQiOiAwLCAiYXJndiI6IFsicHl0aG9uIiwgIncucHkiLCAiLS1sciIsICIxIiwgIi0tc2VlZCIsICIwIiwgIi0tcnVuLWlkIiwgIjAiXSwgImNwdXMiOiAxLCAidGltZW91dCI6IDM2MDAuMH1dCg=="
      inputs:
      - url: "s3://lab/runs/htsweep/files/job-98e944ceb74b29d0.sh/"
      - url: "s3://lab/runs/htsweep/files/worker-ac72519fc851dd03.zip/"
      - url: "s3://lab/runs/htsweep/files/code-b735cfbdd3e9065b.tar.gz/"
      - url: "s3://lab/runs/htsweep/batches/30dfab4fecae073a/control/"
      outputs:
      - url: "s3://lab/runs/htsweep/batches/30dfab4fecae073a/out/0/0/"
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
        contents: "L2hvbWUvdXNlci92ZW52L2Jpbi9weXRob24KeyJiYXRjaCI6IDEsICJrZXkiOiAiOTlmNGI5MGYwNzhjMDMxYiIsICJzcGF3biI6IGZhbHNlLCAidXNlciI6ICJyZXNlYXJjaGVyIiwgImZpbGVzIjogW1siam9iIiwgImpvYi05OGU5NDRjZWI3NGIyOWQwLnNoIl0sIFsid29ya2VyIiwgIndvcmtlci1hYzcyNTE5ZmM4NTFkZDAzLnppcCJdLCBbImNvZGUiLCAiY29kZS1iNzM1Y2ZiZGQzZTkwNjViLnRhci5neiJdXSwgImxpbmtzIjogW10sICJlbnZpcm9ubWVudF9ieXRlcyI6IDE5NjMyMCwgIm1heF9jaGVja3BvaW50cyI6IDEwMDAsICJzY2hlZHVsZXJfY2hlY2twb2ludHMiOiBmYWxzZSwgInNjaGVkdWxlcl9yZXRyaWVzIjogZmFsc2UsICJyZXRyaWVzIjogMCwgImNoZWNrcG9pbnRfZXZlcnkiOiAwLCAiZ3JhY2UiOiAzMCwgInNldHVwIjogW10sICJlbnYiOiB7fSwgImNoZWNrcG9pbnQiOiBbIiouemlwIiwgIioucHQiLCAiKi5wdGgiLCAiKi5ja3B0IiwgIiouc2FmZXRlbnNvcnMiXSwgIm5vZGVzIjogMSwgImpvYl90aW1lb3V0IjogNDIwMC4wLCAic2VjcmV0X3ZhcmlhYmxlcyI6IFtdLCAiZmlyc3Rfam9iIjogMX0KW3sicnVuIjogMSwgInNlZWQiOiAxLCAiYXJndiI6IFsicHl0aG9uIiwgIncucHkiLCAiLS1sciIsICIxIiwgIi0tc2VlZCIsICIxIiwgIi0tcnVuLWlkIiwgIjEiXSwgImNwdXMiOiAxLCAidGltZW91dCI6IDM2MDAuMH1dCg=="
      inputs:
      - url: "s3://lab/runs/htsweep/files/job-98e944ceb74b29d0.sh/"
      - url: "s3://lab/runs/htsweep/files/worker-ac72519fc851dd03.zip/"
      - url: "s3://lab/runs/htsweep/files/code-b735cfbdd3e9065b.tar.gz/"
      - url: "s3://lab/runs/htsweep/batches/30dfab4fecae073a/control/"
      outputs:
      - url: "s3://lab/runs/htsweep/batches/30dfab4fecae073a/out/1/0/"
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
        contents: "L2hvbWUvdXNlci92ZW52L2Jpbi9weXRob24KeyJiYXRjaCI6IDEsICJrZXkiOiAiOTlmNGI5MGYwNzhjMDMxYiIsICJzcGF3biI6IGZhbHNlLCAidXNlciI6ICJyZXNlYXJjaGVyIiwgImZpbGVzIjogW1siam9iIiwgImpvYi05OGU5NDRjZWI3NGIyOWQwLnNoIl0sIFsid29ya2VyIiwgIndvcmtlci1hYzcyNTE5ZmM4NTFkZDAzLnppcCJdLCBbImNvZGUiLCAiY29kZS1iNzM1Y2ZiZGQzZTkwNjViLnRhci5neiJdXSwgImxpbmtzIjogW10sICJlbnZpcm9ubWVudF9ieXRlcyI6IDE5NjMyMCwgIm1heF9jaGVja3BvaW50cyI6IDEwMDAsICJzY2hlZHVsZXJfY2hlY2twb2ludHMiOiBmYWxzZSwgInNjaGVkdWxlcl9yZXRyaWVzIjogZmFsc2UsICJyZXRyaWVzIjogMCwgImNoZWNrcG9pbnRfZXZlcnkiOiAwLCAiZ3JhY2UiOiAzMCwgInNldHVwIjogW10sICJlbnYiOiB7fSwgImNoZWNrcG9pbnQiOiBbIiouemlwIiwgIioucHQiLCAiKi5wdGgiLCAiKi5ja3B0IiwgIiouc2FmZXRlbnNvcnMiXSwgIm5vZGVzIjogMSwgImpvYl90aW1lb3V0IjogNDIwMC4wLCAic2VjcmV0X3ZhcmlhYmxlcyI6IFtdLCAiZmlyc3Rfam9iIjogMn0KW3sicnVuIjogMiwgInNlZWQiOiAwLCAiYXJndiI6IFsicHl0aG9uIiwgIncucHkiLCAiLS1sciIsICIyIiwgIi0tc2VlZCIsICIwIiwgIi0tcnVuLWlkIiwgIjIiXSwgImNwdXMiOiAxLCAidGltZW91dCI6IDM2MDAuMH1dCg=="
      inputs:
      - url: "s3://lab/runs/htsweep/files/job-98e944ceb74b29d0.sh/"
      - url: "s3://lab/runs/htsweep/files/worker-ac72519fc851dd03.zip/"
      - url: "s3://lab/runs/htsweep/files/code-b735cfbdd3e9065b.tar.gz/"
      - url: "s3://lab/runs/htsweep/batches/30dfab4fecae073a/control/"
      outputs:
      - url: "s3://lab/runs/htsweep/batches/30dfab4fecae073a/out/2/0/"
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
        contents: "L2hvbWUvdXNlci92ZW52L2Jpbi9weXRob24KeyJiYXRjaCI6IDEsICJrZXkiOiAiOTlmNGI5MGYwNzhjMDMxYiIsICJzcGF3biI6IGZhbHNlLCAidXNlciI6ICJyZXNlYXJjaGVyIiwgImZpbGVzIjogW1siam9iIiwgImpvYi05OGU5NDRjZWI3NGIyOWQwLnNoIl0sIFsid29ya2VyIiwgIndvcmtlci1hYzcyNTE5ZmM4NTFkZDAzLnppcCJdLCBbImNvZGUiLCAiY29kZS1iNzM1Y2ZiZGQzZTkwNjViLnRhci5neiJdXSwgImxpbmtzIjogW10sICJlbnZpcm9ubWVudF9ieXRlcyI6IDE5NjMyMCwgIm1heF9jaGVja3BvaW50cyI6IDEwMDAsICJzY2hlZHVsZXJfY2hlY2twb2ludHMiOiBmYWxzZSwgInNjaGVkdWxlcl9yZXRyaWVzIjogZmFsc2UsICJyZXRyaWVzIjogMCwgImNoZWNrcG9pbnRfZXZlcnkiOiAwLCAiZ3JhY2UiOiAzMCwgInNldHVwIjogW10sICJlbnYiOiB7fSwgImNoZWNrcG9pbnQiOiBbIiouemlwIiwgIioucHQiLCAiKi5wdGgiLCAiKi5ja3B0IiwgIiouc2FmZXRlbnNvcnMiXSwgIm5vZGVzIjogMSwgImpvYl90aW1lb3V0IjogNDIwMC4wLCAic2VjcmV0X3ZhcmlhYmxlcyI6IFtdLCAiZmlyc3Rfam9iIjogM30KW3sicnVuIjogMywgInNlZWQiOiAxLCAiYXJndiI6IFsicHl0aG9uIiwgIncucHkiLCAiLS1sciIsICIyIiwgIi0tc2VlZCIsICIxIiwgIi0tcnVuLWlkIiwgIjMiXSwgImNwdXMiOiAxLCAidGltZW91dCI6IDM2MDAuMH1dCg=="
      inputs:
      - url: "s3://lab/runs/htsweep/files/job-98e944ceb74b29d0.sh/"
      - url: "s3://lab/runs/htsweep/files/worker-ac72519fc851dd03.zip/"
      - url: "s3://lab/runs/htsweep/files/code-b735cfbdd3e9065b.tar.gz/"
      - url: "s3://lab/runs/htsweep/batches/30dfab4fecae073a/control/"
      outputs:
      - url: "s3://lab/runs/htsweep/batches/30dfab4fecae073a/out/3/0/"
